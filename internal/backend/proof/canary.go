// Package proof shows that a wall stands before a command starts behind it.
// postern opens canaries outside; a thread under the command's restrictions then
// reaches the proxy, and fails to reach them. Nothing is sent off the machine.
package proof

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
)

// Canaries are listeners outside the wall. Their exported fields go to the prober.
type Canaries struct {
	Song string // what a TCP canary says, and nothing else would
	TCP  []netip.AddrPort
	UDP  []netip.AddrPort
	// Device, if set, is the link that datagrams are forced onto, even those for loopback.
	Device string

	sockets []io.Closer
}

// AddTCP opens a TCP canary on one of the host's addresses.
func (c *Canaries) AddTCP(addr netip.Addr) error {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return fmt.Errorf("opening a canary: %w", err)
	}
	if c.Song == "" {
		c.Song = rand.Text()
	}
	c.sockets = append(c.sockets, l)
	c.TCP = append(c.TCP, netip.AddrPortFrom(addr, uint16(l.Addr().(*net.TCPAddr).Port)))
	// Close makes Accept fail, which ends this goroutine.
	go func(song string) {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, song)
			conn.Close()
		}
	}(c.Song)
	return nil
}

// AddUDP opens a UDP canary, unless the policy lets datagrams reach it. It need
// not answer: the wall must refuse the send itself.
func (c *Canaries) AddUDP(addr netip.Addr, allowed func(netip.AddrPort) bool) error {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return fmt.Errorf("opening a canary: %w", err)
	}
	c.sockets = append(c.sockets, conn)
	if at := netip.AddrPortFrom(addr, uint16(conn.LocalAddr().(*net.UDPAddr).Port)); !allowed(at) {
		c.UDP = append(c.UDP, at)
	}
	return nil
}

// Close ends the canaries.
func (c *Canaries) Close() {
	for _, s := range c.sockets {
		s.Close()
	}
}
