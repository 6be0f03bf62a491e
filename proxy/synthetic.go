package proxy

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/postern/postern/allowlist"
)

// syntheticNames gives each name an address that stands for it. An address is
// never reused, since a client may hold it for as long as it likes.
type syntheticNames struct {
	prefix netip.Prefix

	mu     sync.Mutex
	last   netip.Addr
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
}

func newSyntheticNames(prefix netip.Prefix) (*syntheticNames, error) {
	if prefix == (netip.Prefix{}) {
		prefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)
	}
	if !prefix.IsValid() || !prefix.Addr().Is4() || !prefix.Addr().IsGlobalUnicast() || prefix.Bits() < 8 || prefix.Bits() > 24 {
		return nil, fmt.Errorf("the synthetic range %s is not a unicast IPv4 range of /8 to /24", prefix)
	}
	prefix = prefix.Masked()
	return &syntheticNames{prefix: prefix, last: prefix.Addr(), byName: map[string]netip.Addr{}, byAddr: map[netip.Addr]string{}}, nil
}

// addrFor fails when the range is used up.
func (n *syntheticNames) addrFor(name string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, ok := n.byName[name]; ok {
		return addr, true
	}
	addr := n.last.Next()
	if !n.prefix.Contains(addr.Next()) || len(n.byName) >= maxSynthetic {
		return netip.Addr{}, false
	}
	n.last = addr
	n.byName[name] = addr
	n.byAddr[addr] = name
	return addr, true
}

// real returns the destination that d stands for, or d.
func (n *syntheticNames) real(d allowlist.Dest) allowlist.Dest {
	if !n.prefix.Contains(d.Addr()) {
		return d
	}
	n.mu.Lock()
	name, ok := n.byAddr[d.Addr()]
	n.mu.Unlock()
	if ok {
		d, _ = allowlist.NewDest(name, d.Port()) // the name came from a Dest
	}
	return d
}
