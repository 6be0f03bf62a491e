package child

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/netns"
)

const dnsPort = 53

// network is what has been made inside the namespace.
type network struct {
	own      []netip.Addr
	door     netip.AddrPort
	families []firewall.Family

	// The listeners, until they are handed over.
	kinds []ListenerKind
	fds   []int
}

// tuneNetwork changes what it may of the namespace's settings.
func tuneNetwork() {
	// The namespace is the command's alone, so any port may be its own.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	// All TCP here is on loopback, where the pacing of a default such as BBR only costs.
	_ = os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0)
	// What a command sent before it ended may wait minutes for a slow origin, and
	// the kernel would give up on its socket after two.
	_ = os.WriteFile("/proc/sys/net/ipv4/tcp_orphan_retries", []byte("100"), 0)
	// No packet is late on loopback, so a closed connection need not keep its
	// place in the table of connections for two minutes.
	_ = os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait", []byte("5"), 0)
}

func (p *initProcess) buildNetwork() {
	n, spec := &p.network, p.spec
	p.step(StepListeners, func() error { return n.listen(spec) })
	for len(n.fds) > 0 {
		batch := min(len(n.fds), maxRights)
		p.send(report{Listeners: n.kinds[:batch]}, n.fds[:batch]...)
		closeAll(n.fds[:batch])
		n.kinds, n.fds = n.kinds[batch:], n.fds[batch:]
	}

	capture := firewall.Capture{Families: n.families, Bridged: spec.Wide, Listed: spec.Listed, Datagrams: spec.Datagrams}
	switch spec.Wall {
	case Captured:
		p.step(StepNFTables, func() error { return p.install(capture, firewall.Capture.NFTables) })
		p.step(StepRoutes, func() error { return netns.RouteToLoopback(n.own) })
	case Slirp:
		p.step(StepIPTables, func() error {
			return p.install(capture, func(c firewall.Capture) error { return c.IPTables(spec.HelperPath) })
		})
		p.step(StepSlirp, p.awaitLink)
		p.step(StepRoutes, func() error {
			// The capture must outlast the tap device, which ends with slirp4netns.
			return errors.Join(netns.RouteToSlirp(n.own), netns.RouteToLoopback(n.own))
		})
	case Uncaptured:
	}
}

// install sets the rules, with reports of what they refuse if the kernel can make them.
func (p *initProcess) install(c firewall.Capture, set func(firewall.Capture) error) error {
	if fd, err := firewall.OpenRefusals(); err == nil {
		defer unix.Close(fd)
		reporting := c
		if reporting.Report = true; setUntracked(reporting, set) == nil {
			p.send(report{Listeners: []ListenerKind{Refusals}}, fd)
			return nil
		}
	}
	return setUntracked(c, set)
}

// setUntracked leaves local traffic untracked, if the kernel has the module for that.
func setUntracked(c firewall.Capture, set func(firewall.Capture) error) error {
	untracked := c
	untracked.Untracked = true
	if set(untracked) == nil {
		return nil
	}
	return set(c)
}

// listen opens the fixed ports before those that the kernel picks.
func (n *network) listen(spec *Spec) (err error) {
	loopbacks := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}[:len(n.own)]
	open := func(kind ListenerKind, addr netip.Addr, port uint16, transparent bool) uint16 {
		if err == nil {
			port, err = n.open(kind, netip.AddrPortFrom(addr, port), transparent)
		}
		return port
	}
	if resolver := netip.AddrPortFrom(loopbacks[0], dnsPort); !slices.Contains(spec.Bridges, resolver) {
		open(InPlace, resolver.Addr(), dnsPort, false)
	}
	for _, at := range spec.Bridges {
		if at.Addr().Is4() || len(loopbacks) > 1 {
			open(InPlace, at.Addr(), at.Port(), false)
		}
	}
	for i, addr := range loopbacks {
		open(Resolver, addr, dnsPort, false)
		family := firewall.Family{Own: n.own[i], Port: open(Redirected, addr, 0, false), Spare: open(Spare, addr, 0, false)}
		if len(spec.Wide) > 0 {
			family.Bridged = open(InPlace, addr, 0, true)
		}
		n.families = append(n.families, family)
	}
	n.door = netip.AddrPortFrom(loopbacks[0], open(Door, loopbacks[0], 0, false))
	return err
}

// open makes a listener and returns its port.
func (n *network) open(kind ListenerKind, at netip.AddrPort, transparent bool) (uint16, error) {
	family, socketType := unix.AF_INET6, unix.SOCK_STREAM
	var sockaddr unix.Sockaddr = &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
	if at.Addr().Is4() {
		family, sockaddr = unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	if kind == Resolver {
		socketType = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, socketType|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	n.kinds, n.fds = append(n.kinds, kind), append(n.fds, fd)
	if transparent {
		err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1) // it covers IPv6 too
	}
	if err == nil {
		err = unix.Bind(fd, sockaddr)
	}
	if err == nil && kind != Resolver && kind != Spare {
		err = unix.Listen(fd, math.MaxUint16) // the kernel caps it at somaxconn
	}
	if err == nil {
		sockaddr, err = unix.Getsockname(fd)
	}
	if err != nil {
		return 0, fmt.Errorf("listening on %s: %w", at, err)
	}
	if v4, ok := sockaddr.(*unix.SockaddrInet4); ok {
		return uint16(v4.Port), nil
	}
	return uint16(sockaddr.(*unix.SockaddrInet6).Port), nil
}

// makeSocket answers an order, while the command runs.
func (p *initProcess) makeSocket(o socketOrder) {
	var n network
	var err error
	if o.Listen {
		_, err = n.open(InPlace, o.At, false)
	} else {
		family := unix.AF_INET6
		if o.At.Addr().Is4() {
			family = unix.AF_INET
		}
		var fd int
		if fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
			n.fds = []int{fd}
		}
	}
	defer closeAll(n.fds)
	if err != nil {
		p.send(report{Socket: &socketReport{Fail(StepListeners, err)}})
		return
	}
	p.send(report{Socket: &socketReport{}}, n.fds...)
}

// awaitLink has postern attach slirp4netns, which must run outside.
func (p *initProcess) awaitLink() error {
	netNS, netErr := unix.Open("/proc/self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	userNS, userErr := unix.Open("/proc/self/ns/user", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(userErr, unix.ENOENT) { // a kernel without them; postern will not use it
		userNS, userErr = unix.FcntlInt(uintptr(netNS), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err := errors.Join(netErr, userErr); err != nil {
		return fmt.Errorf("opening /proc/self/ns: %w", err)
	}
	defer closeAll([]int{netNS, userNS})
	p.send(report{Link: true}, netNS, userNS)
	<-p.orders
	return nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
