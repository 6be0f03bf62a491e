package allowlist

import (
	"net/netip"
	"slices"
	"sync"
)

// guardedRange is a range that wildcards do not open.
type guardedRange struct {
	prefix netip.Prefix
	class  Reason
}

// guardedRanges lists narrow ranges before the wider ones that hold them.
var guardedRanges = sync.OnceValue(func() (ranges []guardedRange) {
	add := func(class Reason, prefixes ...string) {
		for _, p := range prefixes {
			ranges = append(ranges, guardedRange{netip.MustParsePrefix(p), class})
		}
	}
	add(reasonMetadata,
		"169.254.169.254/32",                    // most clouds
		"169.254.170.2/32", "169.254.170.23/32", // AWS container credentials
		"fd00:ec2::254/128", "fd00:ec2::23/128", // AWS
		"fd20:ce::254/128",                                                  // Google
		"168.63.129.16/32",                                                  // Azure
		"100.100.100.200/32",                                                // Alibaba
		"192.0.0.192/32", "fd00:c1::a9fe:a9fe/128", "fd00:a9fe:a9fe::1/128", // Oracle, Akamai
	)
	add(reasonLoopback, "127.0.0.0/8", "::1/128")
	add(reasonUnspecified, "0.0.0.0/8", "::/96")
	add(reasonLinkLocal, "169.254.0.0/16", "fe80::/10")
	add(reasonMulticast, "224.0.0.0/4", "255.255.255.255/32", "ff00::/8")
	add(reasonPrivate, "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15",
		"240.0.0.0/4", "fc00::/7", "fec0::/10", "64:ff9b:1::/48")
	return ranges
})

// classify returns the guarded range that addr is in, or the zero value for a
// public address. Each of the host's own addresses is a range of its own.
func (l *List) classify(addr netip.Addr) guardedRange {
	var found guardedRange
	for _, g := range guardedRanges() {
		if g.prefix.Contains(addr) {
			found = g
			break
		}
	}
	if found.class != reasonLoopback && slices.Contains(l.ownAddrs(), addr) {
		return guardedRange{single(addr), reasonOwn}
	}
	return found
}

func (l *List) ownAddrs() []netip.Addr {
	if l.own == nil {
		return nil
	}
	return l.own()
}

// minBits is the length of the widest prefix that opens an address in g.
func (g guardedRange) minBits() int {
	if g.class == "" || g.class == reasonPrivate {
		return 0
	}
	return g.prefix.Bits()
}
