package allowlist

import (
	"net/netip"
	"slices"
)

// Span is a block of addresses and ports, for the rules that the kernel applies
// and the proxy never sees.
type Span struct {
	Prefix      netip.Prefix
	First, Last uint16 // ports, inclusive
	Allowed     bool
	Rule        Rule // zero for the address guard
}

func (e entry) span(p netip.Prefix, allowed bool) Span {
	return Span{Prefix: p, First: e.ports.lo, Last: e.ports.hi, Allowed: allowed, Rule: *e.rule}
}

// spans returns the addresses that the entry covers: none for a name.
func (e entry) spans(allowed bool) (spans []Span) {
	prefixes := e.rule.prefixes()
	if e.rule.kind == kindAny {
		prefixes = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	for _, p := range prefixes {
		spans = append(spans, e.span(p, allowed))
	}
	return spans
}

// Loopback returns what the allow rules name on the host's loopback. Denies are
// not taken out: each connection still needs a decision.
func (l *List) Loopback() []Span {
	var spans []Span
	for _, e := range l.allow.entries {
		for _, p := range e.rule.prefixes() {
			if !e.rule.udp && p.Addr().IsLoopback() && p.Bits() >= l.classify(p.Addr()).minBits() {
				spans = append(spans, e.span(p, true))
			}
		}
	}
	return spans
}

// Datagrams returns the policy for UDP as a table in which the first match
// decides and no match denies. It is empty if no udp:// rule allows anything.
func (l *List) Datagrams() []Span {
	var allows []Span
	for _, e := range l.allow.entries {
		if e.rule.udp {
			allows = append(allows, e.span(e.rule.prefix, true))
		}
	}
	if len(allows) == 0 {
		return nil
	}

	var table []Span
	for _, e := range l.deny.entries {
		table = append(table, e.spans(false)...)
	}

	// Sorted by length, with allows first, an allow precedes a guarded range
	// exactly when it lies inside it. The kernel sees an IPv4 address inside a
	// NAT64 one as IPv6, so that form is closed too.
	guarded := []netip.Prefix{netip.MustParsePrefix("64:ff9b::/96"), netip.MustParsePrefix("::ffff:0:0/96")}
	for _, g := range guardedRanges() {
		if g.minBits() > 0 {
			guarded = append(guarded, g.prefix)
		}
	}
	for _, addr := range l.ownAddrs() {
		guarded = append(guarded, single(addr))
	}
	for _, p := range guarded {
		allows = append(allows, Span{Prefix: p, First: allPorts.lo, Last: allPorts.hi})
	}
	slices.SortStableFunc(allows, func(a, b Span) int { return b.Prefix.Bits() - a.Prefix.Bits() })
	return append(table, allows...)
}

// DecideDatagram answers for a UDP destination, as the table of [List.Datagrams] does.
func (l *List) DecideDatagram(d Dest) Decision {
	if !d.addr.IsValid() {
		return Decision{Reason: Malformed}
	}
	for _, s := range l.Datagrams() {
		if !s.Prefix.Contains(d.addr) || d.port < s.First || d.port > s.Last {
			continue
		}
		if s.Allowed {
			return allowBy(&s.Rule)
		}
		if s.Rule.kind != kindNone {
			return denyBy(&s.Rule)
		}
		return Decision{Reason: l.classify(d.addr).class, Needs: "udp://" + d.String()}
	}
	return Decision{Reason: NoRule, Needs: "udp://" + d.String()}
}

// Addresses returns a table, first match first, that allows at least every TCP
// address that the list does. What it denies or leaves out needs no decision.
func (l *List) Addresses() (table []Span) {
	for _, x := range []*index{&l.deny, &l.allow} {
		for _, e := range x.entries {
			if !e.rule.udp && e.rule.kind != kindLocalhost {
				table = append(table, e.spans(x == &l.allow)...)
			}
		}
	}
	return table
}
