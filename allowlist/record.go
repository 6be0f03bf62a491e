package allowlist

import (
	"net/netip"
	"strings"
)

// maxCompiledText is how much text of request rules is compiled in advance. A
// compiled pattern is many times larger, so the rest are compiled at each use.
const maxCompiledText = 512 << 10

// A record is a rule as a List keeps it, packed into 48 bytes. The rule
// localhost has one for each of its addresses.
type record struct {
	text      string
	host      string // a name, a glob with its parent domain, or the bytes of an address
	compiled  *requestPattern
	ports     portRange
	kind      kind
	bits      uint8 // the length of an address's prefix
	udp       bool
	inspected bool // it has methods or a path
}

var loopbacks = [...]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

func newRecords(rules []Rule) []record {
	// Sized at once: growing would hold a long list twice.
	size := len(rules)
	for _, rule := range rules {
		if rule.kind == kindLocalhost {
			size++
		}
	}
	records := make([]record, 0, size)
	compiledText := 0
	for _, rule := range rules {
		p := rule.parsed()
		r := record{text: rule.text, host: p.name, ports: p.ports, kind: p.kind, udp: p.udp, inspected: p.path != ""}
		if r.inspected && compiledText < maxCompiledText {
			r.compiled = p.pattern()
			compiledText += len(r.text)
		}
		switch p.kind {
		case kindNone:
		case kindExact, kindBelow, kindDomain, kindAny:
			records = append(records, r)
		case kindGlob:
			r.host = p.glob + "." + p.name
			records = append(records, r)
		case kindPrefix:
			records = append(records, r.at(p.prefix))
		case kindLocalhost:
			records = append(records, r.at(single(loopbacks[0])), r.at(single(loopbacks[1])))
		}
	}
	return records
}

// at returns a copy of the record for the addresses in p.
func (r *record) at(p netip.Prefix) record {
	moved := *r
	moved.host = string(p.Addr().AsSlice())
	moved.bits = uint8(p.Bits())
	return moved
}

func (r *record) rule() Rule { return Rule{text: r.text, kind: r.kind} }

func (r *record) isAddress() bool { return r.kind == kindPrefix || r.kind == kindLocalhost }

// prefix returns the addresses of a record that has some.
func (r *record) prefix() netip.Prefix {
	addr, _ := netip.AddrFromSlice([]byte(r.host))
	return netip.PrefixFrom(addr, int(r.bits))
}

// glob returns the first label of a kindGlob, and what follows it.
func (r *record) glob() (pattern, parent string) {
	pattern, parent, _ = strings.Cut(r.host, ".")
	return pattern, parent
}

func (r *record) requestPattern() *requestPattern {
	if r.compiled != nil {
		return r.compiled
	}
	return r.rule().parsed().pattern()
}
