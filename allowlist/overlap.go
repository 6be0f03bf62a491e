package allowlist

import (
	"iter"
	"slices"
	"strings"
)

// Overridden yields an allow rule and a deny rule that takes back some or all of
// its TCP connections, each pair once. It is for warnings: where several rules
// cover one destination, only the two that would decide are named.
func Overridden(allow, deny []Rule) iter.Seq2[Rule, Rule] {
	return func(yield func(allow, deny Rule) bool) {
		allowed := New(Options{Allow: allow})
		denied := New(Options{Deny: deny})
		seen := map[[2]Rule]bool{}
		for d := range samples(slices.Concat(allow, deny)) {
			yes, no := allowed.Decide(d), denied.Decide(d)
			pair := [2]Rule{yes.Rule, no.Rule}
			if !yes.Allowed || no.Reason != DenyRule || seen[pair] {
				continue
			}
			seen[pair] = true
			if !yield(yes.Rule, no.Rule) {
				return
			}
		}
	}
}

// samples yields a host of each rule with the first port of each rule. Where two
// rules overlap, the overlap holds a host and a port that one of them spells out.
func samples(rules []Rule) iter.Seq[Dest] {
	var hosts []Dest
	ports := []uint16{80, 443, 22} // those that a rule can imply
	for _, rule := range rules {
		p := rule.parsed()
		hosts = append(hosts, p.sampleHosts()...)
		if p.ports.lo != 0 && p.ports != allPorts && !slices.Contains(ports, p.ports.lo) {
			ports = append(ports, p.ports.lo)
		}
	}
	return func(yield func(Dest) bool) {
		for _, d := range hosts {
			for _, port := range ports {
				d.port = port
				if !yield(d) {
					return
				}
			}
		}
	}
}

// sampleHosts returns hosts that the rule matches, with x for a wildcard.
func (r parsedRule) sampleHosts() []Dest {
	switch r.kind {
	case kindExact:
		return []Dest{{name: r.name}}
	case kindBelow:
		return []Dest{{name: "x." + r.name}}
	case kindDomain:
		return []Dest{{name: r.name}, {name: "x." + r.name}}
	case kindGlob:
		return []Dest{{name: strings.TrimSuffix(strings.ReplaceAll(r.glob, "*", "x")+"."+r.name, ".")}}
	case kindAny:
		return []Dest{{name: "x"}}
	case kindPrefix:
		return []Dest{{addr: r.prefix.Addr()}}
	case kindLocalhost:
		return []Dest{{name: "localhost"}}
	}
	return nil
}
