package proxy

import (
	"context"
	"net/netip"
	"slices"

	"github.com/postern/postern/allowlist"
)

// reasonOuter denies the outer proxy whatever the rules say: a client that
// reached it could ask it for anything.
const reasonOuter allowlist.Reason = "the outer proxy's own address"

const reasonMaybeOuter allowlist.Reason = "it may be the outer proxy, which has this port and cannot be looked up"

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
