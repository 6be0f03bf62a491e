package upstream

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
)

// login leads one request through the proxy's 407s. Each method is chosen once
// at most, so it ends. Its owner calls end.
type login struct {
	proxy  *Proxy
	host   string
	method method // for the next try
	ticket string // the header, if the method is ticket

	challenged bool     // the proxy has demanded a login for this request
	offered    []string // the schemes of its first demand
	tried      [basic + 1]bool
	problems   []string // why methods were passed over
	endTurn    func()   // set while it has a turn from account.awaitTurn
}

// newLogin starts with the method that last worked, or with no credentials.
func (p *Proxy) newLogin(ctx context.Context, host string) *login {
	l := &login{proxy: p, host: host, method: p.account.known(host)}
	if l.method == ticket {
		var err error
		l.ticket, err = p.ticketHeader(ctx)
		if err != nil {
			l.method = none
		}
	}
	return l
}

func (l *login) end() {
	if l.endTurn != nil {
		l.endTurn()
		l.endTurn = nil
	}
}

// passed records an answer that is not a 407. sent says whether the request
// carried the credentials. That proves them only if they were asked for.
func (l *login) passed(sent bool) {
	if sent && l.challenged {
		l.proxy.account.accepted(l.method, l.host)
	}
}

// retry takes a demand to log in, and either sets the method for another try
// or returns the failure.
func (l *login) retry(ctx context.Context, resp *http.Response, sent bool) error {
	p := l.proxy
	offered := offeredSchemes(resp.Header)
	offers := p.account.noteOffers(len(offered) > 0)
	switch {
	case len(offered) == 0 && !l.challenged && (offers || resp.Header.Get("Via") != ""):
		// Most likely the 407 is an origin's, and the proxy has removed its challenge.
		return p.refused(resp, "")
	case len(offered) == 0 && !offers:
		offered = []string{basic.scheme()} // a proxy that never names a scheme knows no other
	}
	if !l.challenged {
		l.offered = offered // later answers may name only the scheme in use
	}
	if sent && l.isOffered(l.method) {
		p.account.refused(l.method, l.host)
		if l.method.usesPassword() {
			// No other scheme is tried: it would only get the same password, less well hidden.
			return l.failure(resp, errRefused.Error())
		}
		l.tried[ticket] = true
		l.note("Kerberos", "it refused the ticket for HTTP/"+p.Addr.Host())
	}
	l.challenged = true
	return l.choose(ctx, resp)
}

func (l *login) isOffered(m method) bool {
	return slices.ContainsFunc(l.offered, func(s string) bool { return strings.EqualFold(s, m.scheme()) })
}

func (l *login) note(what, problem string) {
	if problem != "" {
		l.problems = append(l.problems, what+": "+problem)
	}
}

// choose sets the best method that is offered and has not been tried.
func (l *login) choose(ctx context.Context, resp *http.Response) (err error) {
	p := l.proxy
	known := false
	for m := ticket; m <= basic; m++ {
		if !l.isOffered(m) {
			continue
		}
		known = true
		if l.tried[m] || m.usesPassword() && !p.hasPassword() || m == ntlmAsNegotiate && l.isOffered(ntlm) {
			continue
		}
		l.tried[m] = true
		l.method = m
		if m == ticket {
			l.ticket, err = p.ticketHeader(ctx)
			if err == nil {
				return nil
			}
			l.note("Kerberos", err.Error())
			continue
		}
		if l.endTurn == nil {
			l.endTurn, err = p.account.awaitTurn(ctx, l.host)
			if errors.Is(err, errRefused) {
				return l.failure(resp, err.Error())
			} else if err != nil {
				return p.Failure(err)
			}
		}
		return nil
	}
	switch {
	case !known:
		return l.failure(resp, "it offers only "+p.quote(strings.Join(l.offered, ", "))+" authentication, which postern lacks")
	case !p.hasPassword() && (l.isOffered(ntlm) || l.isOffered(basic)):
		return l.failure(resp, "it needs credentials: --upstream-credentials FILE, or "+string(p.Scheme)+"://USER:PASSWORD@"+p.Addr.String())
	}
	return l.failure(resp, "no login is possible")
}

func (l *login) failure(resp *http.Response, why string) error {
	return l.proxy.refused(resp, strings.Join(append([]string{why}, l.problems...), "; "))
}
