package hostaddr

import (
	"errors"
	"net"
	"net/netip"
	"testing"
)

func TestFailedListingIsNotTakenForNo(t *testing.T) {
	interfaceAddrs = func() ([]net.Addr, error) { return nil, errors.New("netlink is forbidden") }
	t.Cleanup(func() { interfaceAddrs = net.InterfaceAddrs })
	// Every host can bind the first, and it is not loopback, which Check leaves to the guard.
	own, foreign := netip.IPv4Unspecified(), netip.MustParseAddr("203.0.113.77")
	if !MayBeOwn(own) || Check([]netip.Addr{foreign, own}) == nil {
		t.Error("an address of this host passes")
	}
	if err := Check([]netip.Addr{foreign}); err != nil || MayBeOwn(foreign) {
		t.Errorf("another host is refused: %v", err)
	}
}
