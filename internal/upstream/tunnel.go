package upstream

import (
	"context"
	"net"
	"net/http"

	"github.com/postern/postern/allowlist"
)

// Tunnel returns a connection to d through the proxy, and any bytes of d's that
// arrived with the proxy's answer. via is the request's Via header.
func (p *Proxy) Tunnel(ctx context.Context, dial Dial, d allowlist.Dest, via string) (conn net.Conn, early []byte, err error) {
	if p.Scheme == SOCKS5 {
		conn, err = p.talk(ctx, dial, func(conn net.Conn) error { return p.socksConnect(ctx, conn, d) })
		return conn, nil, err
	}
	l := p.newLogin(ctx, d.String())
	defer l.end()
	for {
		var a answer
		var sent bool
		conn, err = p.talk(ctx, dial, func(conn net.Conn) (err error) {
			a, sent, err = l.connect(conn, requestHead(http.MethodConnect, d.String(), d.String(), via))
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		if a.StatusCode/100 == 2 {
			l.passed(sent)
			early, _ = a.rest.Peek(a.rest.Buffered()) // from memory
			return conn, early, nil
		}
		conn.Close()
		if a.StatusCode != http.StatusProxyAuthRequired && !l.mayWantBasic(a.Response) {
			l.passed(sent && a.StatusCode >= 500) // a 4xx may be about the credentials
			return nil, nil, p.refused(a.Response, portAdvice(a.StatusCode, d))
		}
		if err := l.retry(ctx, a.Response, sent); err != nil {
			return nil, nil, err
		}
	}
}

func portAdvice(status int, d allowlist.Dest) string {
	if status == http.StatusForbidden && d.Port() != 443 {
		return "it may permit tunnels to port 443 only"
	}
	return ""
}

// mayWantBasic recognises a proxy that refuses strangers without a challenge.
// It is offered the password only where the network cannot read it.
func (l *login) mayWantBasic(resp *http.Response) bool {
	p := l.proxy
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden || errorMark(resp) != "" {
		return false
	}
	return !p.account.hasOffered() && l.method == none && p.hasPassword() && (p.Scheme == HTTPS || p.Addr.Loopback())
}

// connect makes one try at a tunnel, and reports whether it carried credentials.
func (l *login) connect(conn net.Conn, request string) (a answer, sent bool, err error) {
	var header string
	switch {
	case l.method == basic:
		header = l.proxy.basicHeader()
	case l.method == ticket:
		header = l.ticket
	case l.method.isNTLM():
		g, err := l.proxy.greet(conn, l.method, request)
		header = g.header
		if err != nil || header == "" {
			l.note("NTLM", g.problem)
			return g.answer, false, err
		}
	}
	a, err = exchange(conn, request, header)
	return a, header != "", err
}
