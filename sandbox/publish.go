package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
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

// relays is the connections that have come in through published ports.
type relays struct {
	running sync.WaitGroup
	ending  chan struct{} // closed when the command has ended
	cut     context.CancelFunc
	lost    atomic.Int32 // how many were cut off with an answer undelivered
}

// drainPorts delivers what the command answered last, for as long as its clients take it.
func (r *run) drainPorts() {
	for _, p := range r.ports {
		p.close()
	}
	close(r.relays.ending)
	ctx, cancel := context.WithTimeout(r.patience, answerLimit)
	defer cancel()
	defer context.AfterFunc(ctx, r.relays.cut)()
	r.relays.running.Wait()
	if n := r.relays.lost.Load(); n > 0 && r.result.Signal == 0 {
		r.journal.Warn(fmt.Sprintf("some of what the command answered on published ports was not delivered: gave up on %d connection(s)", n))
	}
}

// servePorts relays until the run ends.
func (r *run) servePorts() {
	relays := &r.relays.running
	ctx, cancel := context.WithCancel(r.ctx)
	r.relays.ending = make(chan struct{})
	r.relays.cut = cancel
	r.undo.add(func() {
		for _, p := range r.ports {
			p.close()
		}
		cancel()
		relays.Wait()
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
	v := &visit{outside: outside, inside: inside, asked: make(chan struct{}), answered: make(chan struct{})}
	if lost := v.relay(ctx, r.relays.ending); lost {
		r.relays.lost.Add(1)
	}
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
