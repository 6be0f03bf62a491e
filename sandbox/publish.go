package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/postern/postern/internal/sockerr"
)

// acceptRetry is the pause after accept fails, as for want of descriptors.
const acceptRetry = 50 * time.Millisecond

// maxBridgedPorts is the widest localhost rule that gets a listener for each
// port. A wider one needs the kernel's TPROXY.
const maxBridgedPorts = 128

// Port makes a server that the command runs reachable on the host's loopback.
type Port struct {
	Host   uint16 // zero means the same as Inside
	Inside uint16
}

// published is the listeners on the host for one Port.
type published struct {
	Port
	listeners []*net.TCPListener
}

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// openPorts listens before anything starts, so that a port in use is an error.
func (r *run) openPorts() error {
	for _, port := range r.cmd.Publish {
		if port.Inside == 0 {
			return errors.New("--publish: a port is a number from 1 to 65535")
		}
		if port.Host == 0 {
			port.Host = port.Inside
		}
		p := &published{Port: port}
		r.ports = append(r.ports, p)
		r.undo.add(p.close)
		for _, addr := range loopbacks {
			l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port.Host)))
			if err == nil {
				p.listeners = append(p.listeners, l)
			} else if addr.Is4() || errors.Is(err, sockerr.AddressInUse) { // else the host has no IPv6
				return fmt.Errorf("--publish: %w", err)
			}
		}
	}
	return nil
}

func (p *published) close() {
	for _, l := range p.listeners {
		l.Close()
	}
}

// publishedAddrs are never dialled by the proxy: a bridge to one would be a loop.
func (r *run) publishedAddrs() (addrs []netip.AddrPort) {
	for _, p := range r.ports {
		for _, addr := range loopbacks {
			addrs = append(addrs, netip.AddrPortFrom(addr, p.Host))
		}
	}
	return addrs
}

// servePorts relays until the run ends.
func (r *run) servePorts() {
	var relays sync.WaitGroup
	ctx, cancel := context.WithCancel(r.ctx)
	r.undo.add(func() {
		for _, p := range r.ports {
			p.close()
		}
		// What the command answered last is still on its way.
		defer time.AfterFunc(interruptGrace, cancel).Stop()
		relays.Wait()
		cancel()
	})
	for _, p := range r.ports {
		if p.Host == p.Inside && r.result.Mode != NetNS && r.result.Mode != Slirp {
			p.close() // the command's own server will be at that very address
			continue
		}
		for _, l := range p.listeners {
			relays.Go(func() {
				for {
					conn, err := l.AcceptTCP()
					switch {
					case err == nil:
						relays.Go(func() { r.relayIn(ctx, conn, p.Inside) })
					case errors.Is(err, net.ErrClosed):
						return
					default:
						time.Sleep(acceptRetry)
					}
				}
			})
		}
	}
}

func (r *run) relayIn(ctx context.Context, outside *net.TCPConn, port uint16) {
	defer outside.Close()
	var inside *net.TCPConn
	for _, addr := range loopbacks {
		if inside, _ = r.wall.dialInside(netip.AddrPortFrom(addr, port)); inside != nil {
			break
		}
	}
	if inside == nil {
		_ = outside.SetLinger(0)
		return
	}
	defer inside.Close()
	abort := func() {
		_, _ = outside.SetLinger(0), inside.SetLinger(0)
		outside.Close()
		inside.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		}
		_ = to.CloseWrite()
	}
	var both sync.WaitGroup
	both.Go(func() { pass(inside, outside) })
	pass(outside, inside)
	both.Wait()
}

// dialHost is dialInside for a command that shares the host's loopback.
func dialHost(to netip.AddrPort) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: insideTimeout}).Dial("tcp", to.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// insideTimeout bounds the wait for a server whose backlog is full.
const insideTimeout = 5 * time.Second
