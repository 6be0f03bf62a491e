package srt

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sort"

	"github.com/postern/postern/internal/config"
)

// denyRanges reads deniedResolvedAddresses. One range around one allowed address
// can take 128 rules, so those are counted as they are made.
func (n *network) denyRanges(o *object, allowed []domain) {
	const key = "deniedResolvedAddresses"
	sortByAddress(allowed)
	for _, text := range o.manyTexts(key) {
		prefix, ok := parseRange(text)
		if !ok {
			o.fail(key, "%q is not an address or a range such as 10.0.0.0/8", text)
			continue
		}
		n.deny = appendDenies(n.deny, prefix, allowed)
		if len(n.deny)+len(n.allow) > config.MaxValues {
			o.fail(key, "with the allowed addresses left out, there are more than %d rules", config.MaxValues)
			return
		}
	}
}

func parseRange(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
		err = nil
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), err == nil
}

func sortByAddress(domains []domain) {
	slices.SortFunc(domains, func(a, b domain) int { return cmp.Or(a.addr.Compare(b.addr), a.port-b.port) })
}

// appendDenies denies prefix, less the allowed addresses on their ports. In srt
// those beat deniedResolvedAddresses, whereas any deny rule would beat them.
// allowed is sorted by address. It stops once rules is past config.MaxValues.
func appendDenies(rules []string, prefix netip.Prefix, allowed []domain) []string {
	allowed = allowed[sort.Search(len(allowed), func(i int) bool { return !allowed[i].addr.Less(prefix.Addr()) }):]
	allowed = allowed[:sort.Search(len(allowed), func(i int) bool { return !prefix.Contains(allowed[i].addr) })]
	if len(allowed) == 0 || len(rules) > config.MaxValues {
		return append(rules, prefix.String())
	}
	if bits := prefix.Bits(); !prefix.IsSingleIP() {
		upper := prefix.Addr().AsSlice()
		upper[bits/8] |= 0x80 >> (bits % 8)
		start, _ := netip.AddrFromSlice(upper)
		rules = appendDenies(rules, netip.PrefixFrom(prefix.Addr(), bits+1), allowed)
		return appendDenies(rules, netip.PrefixFrom(start, bits+1), allowed)
	}
	if allowed[0].port == 0 {
		return rules
	}
	first := 1
	for _, d := range append(slices.Clip(allowed), domain{port: math.MaxUint16 + 1}) {
		if first < d.port {
			rules = append(rules, fmt.Sprintf("%s:%d-%d", allowed[0].host, first, d.port-1))
		}
		first = d.port + 1
	}
	return rules
}
