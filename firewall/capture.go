// Package firewall sets the kernel's rules for a confined command, on Linux.
// Its functions change the calling process's namespace or thread for good, so
// they are for the process that package sandbox starts.
package firewall

import "net/netip"

// dnsPort is where the resolver listens on the loopback address of each family.
const dnsPort = 53

// Capture sends all TCP and DNS in a network namespace to the proxy's
// listeners, and drops whatever else would leave it.
type Capture struct {
	Families []Family
	// Bridged are ports on loopback addresses that lead to the proxy unless the
	// command listens there itself.
	Bridged []Span
	// Listed is the TCP that goes to Family.Port, first match first. The rest
	// goes to Family.Spare.
	Listed []Span
	// Report has the kernel report dropped packets, and connections to the spare
	// port, on the socket of OpenRefusals.
	Report bool
	// Untracked keeps the TCP and UDP that stay inside the namespace out of the
	// kernel's table of connections. Once that is full, nothing can be captured.
	Untracked bool
	// Datagrams is the policy for UDP, first match first. Only iptables takes it.
	Datagrams []Span
}

// Family is the listeners of one address family, on its loopback address.
type Family struct {
	Own     netip.Addr // the namespace's own address, which is exempt
	Port    uint16     // takes redirected TCP
	Spare   uint16     // takes TCP that is not listed
	Bridged uint16     // takes Capture.Bridged; has IP_TRANSPARENT
}

// Span is a block of addresses and ports.
type Span struct {
	Prefix      netip.Prefix
	First, Last uint16
	Allowed     bool
}

// local returns what stays inside the namespace.
func (f Family) local() []netip.Prefix {
	loopback := netip.PrefixFrom(f.loopback(), 128)
	if f.Own.Is4() {
		loopback = netip.PrefixFrom(f.loopback(), 8).Masked()
	}
	return []netip.Prefix{loopback, netip.PrefixFrom(f.Own, f.Own.BitLen())}
}

func (f Family) loopback() netip.Addr {
	if f.Own.Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

// of returns the spans of this family.
func (f Family) of(spans []Span) (mine []Span) {
	for _, s := range spans {
		if s.Prefix.Addr().Is4() == f.Own.Is4() {
			mine = append(mine, s)
		}
	}
	return mine
}
