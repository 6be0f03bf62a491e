package namespace

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/postern/postern/internal/backend/child"
	"github.com/postern/postern/internal/backend/confined"
	"github.com/postern/postern/internal/backend/proof"
	"github.com/postern/postern/internal/policy/hostaddr"
	"github.com/postern/postern/netns"
)

// addProbes fits the proof to the kind of capture. A canary on loopback shows that
// the namespace is another, which is all that one without a link needs.
func (w *wall) addProbes(blueprint *child.Blueprint) error {
	switch blueprint.Namespace.Capture {
	case child.NoCapture:
		blueprint.Outside = netip.AddrPort{}
	case child.IPTablesOnSlirp:
		return w.addLinkCanaries(blueprint.Canaries)
	}
	return nil
}

// addLinkCanaries opens what the link of slirp4netns reaches unless the rules hold:
// the host's loopback by datagram, and one of its own addresses in each family.
func (w *wall) addLinkCanaries(c *proof.Canaries) error {
	c.Device = netns.Tap
	if err := c.AddUDP(confined.Loopback, w.AllowsDatagram); err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return err
	}
	for _, ipv4 := range []bool{true, false} {
		for _, addr := range hostaddr.Own() {
			if addr.Is4() != ipv4 || !addr.IsGlobalUnicast() || netns.IsOwn(addr) {
				continue
			}
			if c.AddTCP(addr) != nil {
				continue // an address that is still tentative cannot be bound
			}
			if err := c.AddUDP(addr, w.AllowsDatagram); err != nil {
				return err
			}
			break
		}
	}
	return nil
}
