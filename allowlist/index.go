package allowlist

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// entry is a rule with one of its port ranges.
type entry struct {
	rule  *Rule
	ports portRange
}

// index finds the rules for a host in a time that depends on the host's labels
// or bits, not on the number of rules.
type index struct {
	exact    map[string][]entry
	below    map[string][]entry // by the parent domain
	globs    map[string]*globs  // by what follows the first label
	prefixes map[netip.Prefix][]entry
	lengths  []int // of the prefixes, longest first
	any      []entry
	entries  []entry // all of them, udp:// included, in the order given
}

var loopbacks = [...]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

func newIndex(rules []Rule, defaultPorts ...portRange) index {
	// Sized at once: growing would make a long list cost more for each rule.
	counts := map[kind]int{}
	for i := range rules {
		counts[rules[i].kind]++
	}
	x := index{
		exact:    make(map[string][]entry, counts[kindExact]),
		below:    make(map[string][]entry, counts[kindDomain]+counts[kindBelow]),
		globs:    map[string]*globs{},
		prefixes: make(map[netip.Prefix][]entry, counts[kindPrefix]),
		entries:  make([]entry, 0, len(rules)*len(defaultPorts)),
	}
	rules = slices.Clone(rules)
	for i := range rules {
		r, first := &rules[i], len(x.entries)
		if r.ports != (portRange{}) {
			x.entries = append(x.entries, entry{r, r.ports})
		} else {
			for _, ports := range defaultPorts {
				x.entries = append(x.entries, entry{r, ports})
			}
		}
		if !r.udp {
			x.add(r, x.entries[first:])
		}
	}
	slices.Sort(x.lengths)
	slices.Reverse(x.lengths)
	return x
}

// add files the entries of one rule.
func (x *index) add(r *Rule, entries []entry) {
	switch r.kind {
	case kindExact:
		file(x.exact, r.name, entries)
	case kindDomain, kindBelow:
		file(x.below, r.name, entries)
	case kindGlob:
		if x.globs[r.name] == nil {
			x.globs[r.name] = &globs{byEnds: map[[2]string][]entry{}}
		}
		x.globs[r.name].add(r.glob, entries)
	case kindAny:
		x.any = append(x.any, entries...)
	case kindPrefix, kindLocalhost:
		for _, p := range r.prefixes() {
			file(x.prefixes, p, entries)
			if !slices.Contains(x.lengths, p.Bits()) {
				x.lengths = append(x.lengths, p.Bits())
			}
		}
	case kindNone:
	}
}

// file copies the entries only if the key has others.
func file[K comparable](m map[K][]entry, key K, entries []entry) {
	if earlier, ok := m[key]; ok {
		m[key] = append(earlier, entries...)
	} else {
		m[key] = slices.Clip(entries)
	}
}

// prefixes returns the addresses that a rule names.
func (r *Rule) prefixes() []netip.Prefix {
	switch r.kind {
	case kindPrefix:
		return []netip.Prefix{r.prefix}
	case kindLocalhost:
		return []netip.Prefix{single(loopbacks[0]), single(loopbacks[1])}
	default:
		return nil
	}
}

// forName yields the entries that match name, the most specific first.
func (x *index) forName(name string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		if !yieldAll(x.exact[name], yield) {
			return
		}
		for _, e := range x.below[name] {
			if e.rule.kind == kindDomain && !yield(e) {
				return
			}
		}
		label, parent, _ := strings.Cut(name, ".")
		if !x.globs[parent].yieldMatches(label, yield) {
			return
		}
		for ; parent != ""; _, parent, _ = strings.Cut(parent, ".") {
			if !yieldAll(x.below[parent], yield) {
				return
			}
		}
		yieldAll(x.any, yield)
	}
}

// forAddr yields the address rules of at least minBits that hold addr, the
// most specific first, and then * if withAny is set.
func (x *index) forAddr(addr netip.Addr, minBits int, withAny bool) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for _, bits := range x.lengths {
			// Prefix fails for the lengths of the other address family.
			if p, err := addr.Prefix(bits); err == nil && bits >= minBits && !yieldAll(x.prefixes[p], yield) {
				return
			}
		}
		if withAny {
			yieldAll(x.any, yield)
		}
	}
}

func yieldAll(entries []entry, yield func(entry) bool) bool {
	for _, e := range entries {
		if !yield(e) {
			return false
		}
	}
	return true
}

// onPort returns the first rule that covers port, or nil.
func onPort(entries iter.Seq[entry], port uint16) *Rule {
	for e := range entries {
		if e.ports.lo <= port && port <= e.ports.hi {
			return e.rule
		}
	}
	return nil
}
