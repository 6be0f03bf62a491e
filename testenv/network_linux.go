package testenv

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

var (
	host4    = netip.MustParsePrefix("192.0.2.2/24")
	host6    = netip.MustParsePrefix("2001:db8:ffff::2/64")
	gateway4 = netip.MustParsePrefix("192.0.2.1/24")
	gateway6 = netip.MustParsePrefix("2001:db8:ffff::1/64")
	dnsAddr  = netip.MustParseAddr("192.0.2.53")
	origins4 = netip.MustParsePrefix("203.0.113.0/24")
	origins6 = netip.MustParsePrefix("2001:db8:1::/64")
)

// internet is the second network namespace. It lasts as long as the process.
var internet netns.NsHandle

// HostAddrs returns the host's own addresses on its link to the internet.
func HostAddrs() (ipv4, ipv6 netip.Addr) { return host4.Addr(), host6.Addr() }

// InInternet calls f on a thread in the internet's network namespace, and fails
// the test on an error. The sockets that f makes and the programs that it
// starts stay there; the goroutines that it starts do not.
func InInternet(t testing.TB, f func() error) {
	t.Helper()
	needWorld(t)
	must(t, inInternet(f))
}

func inInternet(f func() error) error {
	return onSpareThread(func() error {
		if err := netns.Set(internet); err != nil {
			return fmt.Errorf("entering the internet: %w", err)
		}
		return f()
	})
}

// onSpareThread calls f on a thread that ends afterwards.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func dialInInternet(dialer net.Dialer, network string, to netip.AddrPort) (conn net.Conn, err error) {
	dialer.Timeout = deadline
	err = inInternet(func() error {
		conn, err = dialer.Dial(network, to.String())
		return err
	})
	return conn, err
}

func startNetwork() error {
	if os.Getppid() != 1 {
		return fmt.Errorf("%s is set outside a test world", stageVar)
	}
	err := onSpareThread(func() (err error) {
		internet, err = netns.New()
		return err
	})
	if err != nil {
		return fmt.Errorf("making the internet: %w", err)
	}
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(internet)}
	veth.Name = "eth0"
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("making a veth pair: %w", err)
	}
	if err := inInternet(configureInternet); err != nil {
		return fmt.Errorf("configuring the internet: %w", err)
	}
	if err := configureHost(); err != nil {
		return fmt.Errorf("configuring the host: %w", err)
	}
	return nil
}

func configureHost() error {
	return errors.Join(
		raise("lo"),
		sysctl("ipv6/conf/eth0/accept_dad", "0"),
		raise("eth0", host4, host6),
		netlink.RouteAdd(&netlink.Route{Gw: gateway4.Addr().AsSlice()}),
		netlink.RouteAdd(&netlink.Route{Gw: gateway6.Addr().AsSlice()}),
	)
}

// configureInternet makes every origin address local, so that a server only has
// to bind to it.
func configureInternet() error {
	local := func(p netip.Prefix) error {
		const loopbackIndex = 1
		return netlink.RouteAdd(&netlink.Route{
			Dst: ipNet(p), LinkIndex: loopbackIndex,
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
		})
	}
	return errors.Join(
		raise("lo"),
		sysctl("ipv6/conf/eth0/accept_dad", "0"),
		sysctl("ipv6/ip_nonlocal_bind", "1"),
		sysctl("ipv4/ip_unprivileged_port_start", "0"),
		raise("eth0", gateway4, gateway6, netip.PrefixFrom(dnsAddr, gateway4.Bits())),
		local(origins4),
		local(origins6),
	)
}

func raise(name string, addrs ...netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(addr), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("adding %s to %s: %w", addr, name, err)
		}
	}
	return netlink.LinkSetUp(link)
}

// sysctl sets a value of the calling thread's network namespace.
func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

var leases struct {
	sync.Mutex
	last  byte // goes round, so that an address rests before it is used again
	taken [256]bool
}

// lease returns a pair of origin addresses that are the test's until it ends.
func lease(t testing.TB) (ipv4, ipv6 netip.Addr) {
	t.Helper()
	leases.Lock()
	defer leases.Unlock()
	for range leases.taken {
		leases.last++
		n := leases.last
		if n == 0 || n == 255 || leases.taken[n] {
			continue
		}
		leases.taken[n] = true
		t.Cleanup(func() {
			leases.Lock()
			defer leases.Unlock()
			leases.taken[n] = false
		})
		four, six := origins4.Addr().As4(), origins6.Addr().As16()
		four[3], six[15] = n, n
		return netip.AddrFrom4(four), netip.AddrFrom16(six)
	}
	t.Fatalf("testenv: all of %s is in use", origins4)
	return
}
