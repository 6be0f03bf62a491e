package proof

import (
	"net/netip"
	"strings"
	"testing"
)

// With no wall between the prober and the canaries, every proof must fail.
func TestProofFailsWithoutAWall(t *testing.T) {
	loopback := netip.MustParseAddr("127.0.0.1")
	var tcp, udp Canaries
	defer tcp.Close()
	defer udp.Close()
	if err := tcp.AddTCP(loopback); err != nil {
		t.Fatal(err)
	}
	if err := udp.AddUDP(loopback, func(netip.AddrPort) bool { return false }); err != nil {
		t.Fatal(err)
	}
	for _, c := range []*Canaries{&tcp, &udp} {
		if err := c.Unreachable(); err == nil || !strings.Contains(err.Error(), "got through") {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if Door(tcp.TCP[0]) == nil || Captured(tcp.TCP[0]) == nil {
		t.Error("a canary passed for the proxy")
	}

	tcp.Close()
	if Door(tcp.TCP[0]) == nil || Captured(tcp.TCP[0]) == nil {
		t.Error("a closed port passed for the proxy")
	}
}
