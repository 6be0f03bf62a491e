package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/policy/hostaddr"
	"github.com/postern/postern/internal/upstream"
)

// reasonOuter has no remedy: through the outer proxy, everything would be open.
const reasonOuter allowlist.Reason = "the outer proxy's own address"

const reasonMaybeOuter allowlist.Reason = "it may be the outer proxy, which has this port and cannot be looked up"

// The outcomes of a question.
const (
	reasonApproved                     = "approved once"
	reasonNotApproved allowlist.Reason = "no rule, and not approved"
)

// request is what a door asks of the gate.
type request struct {
	dest   allowlist.Dest
	via    Via
	plain  bool   // one plain HTTP request, not a tunnel
	hops   string // the client's Via header
	line   requestLine
	stated []allowlist.Dest // hosts of the opening, if that came before the request
}

// passage is a request that the gate has let through, and the way to take.
type passage struct {
	request
	outer *upstream.Proxy
	addrs []netip.Addr // each of them checked; set if outer is nil
	start time.Time
	lease lease
}

// denial is the gate's refusal. It has been reported.
type denial struct{ Decision }

func (d *denial) Error() string { return d.Explain() }

var errLoop = errors.New("the request would loop: it leads back to this proxy")

// admit is the gate. After a success, the caller must call finish.
func (s *Server) admit(ctx context.Context, r request) (*passage, error) {
	outerReason := s.outerReason(r.dest)
	if outerReason == reasonOuter {
		return nil, s.decided(r.dest, r.via, allowlist.Decision{Reason: reasonOuter})
	}
	list, decision := s.consult(ctx, r.dest, r.via, func(l *allowlist.List) allowlist.Decision { return r.line.decide(l, r.dest, s.ask != nil) })
	if !decision.Allowed {
		return nil, s.decidedRequest(r, decision)
	}
	if outerReason != "" {
		return nil, s.decided(r.dest, r.via, allowlist.Decision{Reason: outerReason})
	}

	p := &passage{request: r, outer: s.router.Route(r.dest, r.plain), start: time.Now(), lease: lease{to: r.dest, listed: !decision.Unlisted, line: &r.line}}
	var err error
	switch {
	case strings.Contains(r.hops, s.via):
		err = errLoop
	case p.outer == nil:
		var addrs []netip.Addr
		if addrs, err = s.dialer.resolve(ctx, r.dest); err == nil {
			if guarded := s.guard(list, p, addrs); !guarded.Allowed {
				decision = guarded
			}
			err = hostaddr.Check(p.addrs)
		}
	}
	if denied := s.decidedRequest(r, decision); denied != nil {
		return nil, denied
	}
	if err == nil {
		// The policy may have changed during the lookup.
		err = s.hold(&p.lease, func() { p.lease.at, p.lease.stated = p.addrs, r.stated })
	}
	if err != nil {
		s.finish(p, 0, 0, err)
		return nil, err
	}
	return p, nil
}

// consult decides under the policy in force, asking first if that is called for.
func (s *Server) consult(ctx context.Context, d allowlist.Dest, via Via, decide func(*allowlist.List) allowlist.Decision) (*allowlist.List, allowlist.Decision) {
	list := s.policy.Load()
	decision := decide(list)
	if !decision.Unlisted || s.ask == nil {
		return list, decision
	}
	approved := s.ask(ctx, d, Decision{Host: d.Host(), Port: d.Port(), Via: via, Needs: decision.Needs})
	list = s.policy.Load() // the answer may have changed it
	if decision = decide(list); decision.Unlisted && !approved {
		decision.Allowed, decision.Unlisted, decision.Reason = false, false, reasonNotApproved
	}
	return list, decision
}

// guard keeps the addresses that may be dialled, and denies if none may.
func (s *Server) guard(list *allowlist.List, p *passage, addrs []netip.Addr) (result allowlist.Decision) {
	for i, addr := range addrs {
		decision := list.DecideResolved(p.dest, addr)
		if reason := s.outerReason(destOf(netip.AddrPortFrom(addr, p.dest.Port()))); reason != "" {
			decision = allowlist.Decision{Reason: reason}
		}
		if decision.Allowed {
			p.addrs = append(p.addrs, addr)
		} else if !p.dest.Loopback() && !p.dest.Addr().IsValid() {
			decision.Reason = allowlist.Reason("resolves to " + addr.String() + ": " + string(decision.Reason))
		}
		if i == 0 || decision.Allowed {
			result = decision
		}
	}
	return result
}

// admitOpening checks the host that a client states inside a connection to d.
// What is listed is not reported, since the connection itself already was.
func (s *Server) admitOpening(d allowlist.Dest, via Via, host string) (allowlist.Dest, error) {
	stated, err := allowlist.NewDest(host, d.Port())
	if err != nil {
		return stated, s.malformed(host, via)
	}
	if stated = s.names.real(stated); stated == d {
		return stated, nil
	}
	_, decision := s.consult(s.ctx, stated, via, func(l *allowlist.List) allowlist.Decision { return l.DecideOpening(d, stated) })
	if !decision.Allowed || decision.Unlisted {
		return stated, s.decided(stated, via, decision)
	}
	return stated, nil
}

// decided reports a decision, and returns a *denial if it is one.
func (s *Server) decided(d allowlist.Dest, via Via, decision allowlist.Decision) error {
	return s.reportDecision(s.eventFor(d, via, decision))
}

func (s *Server) eventFor(d allowlist.Dest, via Via, decision allowlist.Decision) Decision {
	e := Decision{
		Verdict: VerdictAllow, Host: d.Host(), Port: d.Port(), Via: via,
		Rule: decision.Rule.String(), Reason: string(decision.Reason), Needs: decision.Needs,
	}
	switch {
	case !decision.Allowed:
		e.Verdict = VerdictDeny
	case decision.Unlisted && s.ask != nil:
		e.Reason, e.Needs = reasonApproved, ""
	case decision.Unlisted:
		e.Verdict = VerdictAudit
	}
	return e
}

// malformed denies a destination that cannot be read. What might be a query or
// credentials in it is not reported.
func (s *Server) malformed(raw string, via Via) error {
	raw = raw[strings.LastIndexByte(raw, '@')+1:]
	raw, _, _ = strings.Cut(raw, "?")
	e := Decision{Verdict: VerdictDeny, Host: raw[:min(len(raw), maxShownHost)], Via: via, Reason: string(allowlist.Malformed)}
	s.report(e)
	return &denial{e}
}

// parseDest reads the "host:port" that a client asked for.
func (s *Server) parseDest(hostport string, via Via) (allowlist.Dest, error) {
	d, err := allowlist.ParseDest(hostport)
	if err != nil {
		return d, s.malformed(hostport, via)
	}
	return s.names.real(d), nil
}

// finish reports the end of a passage.
func (s *Server) finish(p *passage, sent, received int64, err error) {
	err = cmp.Or(s.release(&p.lease), err)
	e := Close{Host: p.dest.Host(), Port: p.dest.Port(), Sent: sent, Received: received, Millis: time.Since(p.start).Milliseconds()}
	if err != nil && !errors.Is(err, context.Canceled) {
		var outer *upstream.Error
		e.Error, e.Outer = describe(err), errors.As(err, &outer)
		_, e.Notable = errors.AsType[*tls.CertificateVerificationError](err)
		if errors.Is(err, errLoop) && p.outer != nil {
			// The outer proxy will put its own words in place of this answer.
			e.Error, e.Outer = "the outer proxy "+p.outer.String()+" leads back to this one, in a loop", true
		}
	}
	s.report(e)
}

// isOuter reports whether d is known to be the outer proxy, by name or by address.
func (s *Server) isOuter(d allowlist.Dest) bool { return s.outerReason(d) == reasonOuter }

// outerReason returns why d is refused for being, or perhaps being, the outer
// proxy. It is empty only if d is known not to be.
func (s *Server) outerReason(d allowlist.Dest) (reason allowlist.Reason) {
	for _, p := range s.router.Proxies() {
		switch {
		case p.Addr.Port() != d.Port():
		case p.Addr == d || p.Addr.Loopback() && d.Loopback():
			return reasonOuter
		case d.Addr().IsValid():
			ctx, cancel := context.WithTimeout(s.ctx, s.dialer.upstreamTimeout)
			addrs, err := s.dialer.resolve(ctx, p.Addr)
			cancel()
			if err != nil {
				reason = reasonMaybeOuter
			} else if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.WithZone("") == d.Addr() }) {
				return reasonOuter
			}
		}
	}
	return reason
}

// destOf returns the zero Dest, which is never allowed, for an invalid address.
func destOf(a netip.AddrPort) allowlist.Dest {
	d, _ := allowlist.NewDest(a.Addr().WithZone("").String(), a.Port())
	return d
}

// lists reports whether a rule allows d, and reports nothing.
func (s *Server) lists(d allowlist.Dest) bool {
	decision := s.policy.Load().Decide(d)
	return decision.Allowed && !decision.Unlisted
}
