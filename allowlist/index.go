package allowlist

import (
	"hash/maphash"
	"iter"
	"net/netip"
	"path"
	"slices"
	"strings"
)

// entry is a rule with one of its port ranges.
type entry struct {
	rule  *record
	ports portRange
}

// A key is what a record is found by. Which fields count depends on the kind.
type key struct {
	kind        kind // kindDomain counts as kindBelow, and kindLocalhost as kindPrefix
	name        string
	first, last string // a glob's text before its first star and after its last
	prefix      netip.Prefix
}

func (r *record) key() key {
	switch r.kind {
	case kindDomain:
		return key{kind: kindBelow, name: r.host}
	case kindPrefix, kindLocalhost:
		return key{kind: kindPrefix, prefix: r.prefix()}
	case kindGlob:
		glob, parent := r.glob()
		return key{kind: kindGlob, name: parent, first: glob[:strings.IndexByte(glob, '*')], last: glob[strings.LastIndexByte(glob, '*')+1:]}
	default:
		return key{kind: r.kind, name: r.host}
	}
}

// These say which of its records an index holds.
func onAnything(*record) bool      { return true }
func onConnections(r *record) bool { return !r.inspected }
func onRequests(r *record) bool    { return r.inspected }

// index finds the rules for a host in a time that depends on the host's labels
// or bits, not on the number of rules.
//
// It is a hash table with chains, which costs 8 bytes a rule where a map of
// slices costs over 100. A link is a position in records plus one; 0 ends a chain.
type index struct {
	records      []record // shared between the indexes of a List
	holds        func(*record) bool
	defaultPorts []portRange

	seed  maphash.Seed
	heads []int32 // by the hash of a key
	next  []int32 // by position in records

	hasKind       [kindLocalhost]bool // among the keys
	prefixLengths []int               // longest first
	globEnds      [][2]int            // the lengths of first and last in the keys of globs
}

func newIndex(records []record, holds func(*record) bool, defaultPorts []portRange) index {
	x := index{
		records: records, holds: holds, defaultPorts: defaultPorts,
		seed: maphash.MakeSeed(), heads: make([]int32, len(records)), next: make([]int32, len(records)),
	}
	// Backwards, so that each chain is in the order given.
	for i := len(records) - 1; i >= 0; i-- {
		r := &records[i]
		if r.udp || !holds(r) {
			continue
		}
		k := r.key()
		x.hasKind[k.kind] = true
		head := x.head(k)
		x.next[i] = *head
		*head = int32(i + 1)
		if k.kind == kindPrefix && !slices.Contains(x.prefixLengths, k.prefix.Bits()) {
			x.prefixLengths = append(x.prefixLengths, k.prefix.Bits())
		}
		if ends := [2]int{len(k.first), len(k.last)}; k.kind == kindGlob && !slices.Contains(x.globEnds, ends) {
			x.globEnds = append(x.globEnds, ends)
		}
	}
	slices.Sort(x.prefixLengths)
	slices.Reverse(x.prefixLengths)
	slices.SortFunc(x.globEnds, func(a, b [2]int) int { return b[0] + b[1] - a[0] - a[1] })
	return x
}

func (x *index) head(k key) *int32 {
	var hash uint64
	switch k.kind {
	case kindPrefix:
		hash = maphash.Comparable(x.seed, k.prefix)
	case kindGlob:
		hash = maphash.Comparable(x.seed, [...]string{k.name, k.first, k.last})
	default:
		hash = maphash.String(x.seed, k.name) + uint64(k.kind)
	}
	return &x.heads[hash%uint64(len(x.heads))]
}

// yieldPorts yields the entries of one record. It returns false if yield did.
func (x *index) yieldPorts(r *record, yield func(entry) bool) bool {
	if r.ports != (portRange{}) {
		return yield(entry{r, r.ports})
	}
	for _, ports := range x.defaultPorts {
		if !yield(entry{r, ports}) {
			return false
		}
	}
	return true
}

// find yields the entries with the key k. It returns false if yield did.
func (x *index) find(k key, yield func(entry) bool) bool {
	if !x.hasKind[k.kind] {
		return true
	}
	for link := *x.head(k); link != 0; link = x.next[link-1] {
		if r := &x.records[link-1]; r.key() == k && !x.yieldPorts(r, yield) {
			return false
		}
	}
	return true
}

// all yields every entry, udp:// included, in the order given.
func (x *index) all() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for i := range x.records {
			if r := &x.records[i]; x.holds(r) && !x.yieldPorts(r, yield) {
				return
			}
		}
	}
}

// forName yields the entries that match name, the most specific first.
func (x *index) forName(name string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		ifDomain := func(e entry) bool { return e.rule.kind != kindDomain || yield(e) }
		label, parent, _ := strings.Cut(name, ".")
		if !x.find(key{kind: kindExact, name: name}, yield) || !x.find(key{kind: kindBelow, name: name}, ifDomain) || !x.findGlobs(label, parent, yield) {
			return
		}
		for ; parent != ""; _, parent, _ = strings.Cut(parent, ".") {
			if !x.find(key{kind: kindBelow, name: parent}, yield) {
				return
			}
		}
		x.find(key{kind: kindAny}, yield)
	}
}

// findGlobs tries each pair of lengths that the ends of a glob have. There are
// few of those, so the number of rules does not matter.
func (x *index) findGlobs(label, parent string, yield func(entry) bool) bool {
	ifMatches := func(e entry) bool {
		glob, _ := e.rule.glob()
		// A glob holds no special character but *, so Match cannot fail.
		matches, _ := path.Match(glob, label)
		return !matches || yield(e)
	}
	for _, n := range x.globEnds {
		if n[0]+n[1] <= len(label) && !x.find(key{kind: kindGlob, name: parent, first: label[:n[0]], last: label[len(label)-n[1]:]}, ifMatches) {
			return false
		}
	}
	return true
}

// forAddr yields the address rules of at least minBits that hold addr, the
// most specific first, and then * if withAny is set.
func (x *index) forAddr(addr netip.Addr, minBits int, withAny bool) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for _, bits := range x.prefixLengths {
			if bits < minBits || bits > addr.BitLen() {
				continue // Prefix would make an error for a length of the other family
			}
			if p, err := addr.Prefix(bits); err == nil && !x.find(key{kind: kindPrefix, prefix: p}, yield) {
				return
			}
		}
		if withAny {
			x.find(key{kind: kindAny}, yield)
		}
	}
}

// onPort returns the first rule that covers port, or nil.
func onPort(entries iter.Seq[entry], port uint16) *record {
	for e := range entries {
		if e.ports.contains(port) {
			return e.rule
		}
	}
	return nil
}
