package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/internal/relay/backlog"
)

// tunnel joins a client to an origin. Each direction runs by itself, and the
// later one to end closes both sides and reports.
type tunnel struct {
	client   *client
	origin   stream
	passage  *passage
	up, down flow

	mu    sync.Mutex
	ended int
	err   error
	lost  bool
}

// tunnel takes c through the gate. It calls refuse, which must close c, or
// accept, which tells the client that its bytes may flow.
func (s *Server) tunnel(c *client, r request, refuse func(error), accept func()) {
	_ = c.conn.SetDeadline(time.Time{})
	if s.inspects(r.dest) {
		s.inspect(c, r, refuse, accept)
		return
	}
	c.hasPayload.Store(isPayload(c.unread))
	p, err := s.admit(s.ctx, r)
	if err != nil {
		refuse(err)
		return
	}
	origin, err := s.openTunnel(c, p)
	if err != nil {
		err = cmp.Or(s.release(&p.lease), err)
		s.finish(p, 0, 0, err)
		refuse(err)
		return
	}
	accept()
	s.relay(c, origin, p, checkOpening)
}

// openTunnel dials for p, and gives up if a new policy refuses it meanwhile.
func (s *Server) openTunnel(c *client, p *passage) (stream, error) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	if err := s.hold(&p.lease, func() { p.lease.cut = cancel }); err != nil {
		return nil, err
	}
	origin, err := s.open(ctx, p)
	if err != nil {
		return nil, err
	}
	if err := s.holdTunnel(p, c, origin); err != nil {
		reset(origin)
		return nil, err
	}
	return origin, nil
}

// check says what is looked for in the bytes of a tunnel's client.
type check int

const (
	checkOpening check = iota // the opening, and TLS that starts later
	checkUpgrade              // the hello that follows an HTTP upgrade to TLS
	checkNothing
)

// relay returns at once for an upgraded request.
func (s *Server) relay(c *client, origin stream, p *passage, what check) {
	t := &tunnel{client: c, origin: origin, passage: p}
	t.up = flow{src: c.stream(), dst: origin, progress: &s.progress}
	t.down = flow{src: origin, dst: c.stream()}
	if what != checkNothing {
		t.up.screen = &screen{tunnel: t, preamble: preamble{upgraded: what == checkUpgrade}}
	}
	c.hasPayload.Store(true)
	s.mu.Lock()
	c.origin = origin
	if s.ctx.Err() != nil {
		c.interrupt()
	}
	s.mu.Unlock()

	openTunnels.Add(1)
	go t.down.start(func(err error) {
		t.settle(&t.down, err)
		t.end(&t.down, &t.up, err)
	})
	upDone := func(err error) {
		t.settle(&t.up, err)
		t.end(&t.up, &t.down, err)
		c.allSent()
	}
	open := func() {
		if err := t.sendUnread(what); err != nil {
			upDone(err)
		} else {
			t.up.start(upDone)
		}
	}
	switch {
	case len(c.unread) == 0 && t.up.parkFor(open):
	case what == checkOpening:
		open() // on the stack that the dial has grown
	default:
		go open()
	}
}

// sendUnread passes on the client's first bytes.
func (t *tunnel) sendUnread(what check) error {
	unread := t.client.unread
	switch what {
	case checkOpening:
		return t.up.screen.open()
	case checkUpgrade:
		return t.up.screen.pass(unread)
	default:
		t.client.unread = nil
		return t.up.write(unread)
	}
}

// settle waits, if f has ended cleanly, until its reader has taken what is queued.
func (t *tunnel) settle(f *flow, err error) {
	if err == nil {
		backlog.Await(t.client.server.ctx, tcpOf(f.dst), 0)
	}
}

// noteUnsent counts the tunnel as a loss if bytes are still queued for its origin.
// The caller holds t.mu, and knows that they will not be sent.
func (t *tunnel) noteUnsent() {
	if !t.lost && backlog.Of(tcpOf(t.origin)).Unsent > 0 {
		t.lost = true
		t.client.server.noteLoss()
	}
}

// end passes on how the direction f ended: a clean end as a half-close, and an
// error as a reset.
func (t *tunnel) end(f, other *flow, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A write in the other direction may have taken the error of a reset, and
	// left this read a clean end. That error is EPIPE if a clean end came first.
	if err == nil && !other.closed && !errors.Is(t.err, syscall.EPIPE) && wasReset(tcpOf(f.src)) {
		err = syscall.ECONNRESET
	}
	if f == &t.up {
		t.noteUnsent()
	}
	var failed writeError
	switch {
	case err == nil:
		f.closed = true
		if _, plain := f.dst.(*net.TCPConn); t.ended == 0 || !plain { // else the close below says it
			_ = f.dst.CloseWrite()
		}
	case errors.As(err, &failed):
		// What dst sent before it went is still due to src, for as long as src takes it.
		backlog.OnStall(tcpOf(f.src), t.client.server.handshakeTimeout, func() { reset(f.src) })
	default:
		t.noteUnsent()
		reset(t.client.conn)
		reset(t.origin)
	}
	if t.err == nil && !errors.Is(err, net.ErrClosed) {
		t.err = err
	}
	if t.ended++; t.ended < 2 {
		return
	}
	if t.client.cutOff.Load() {
		t.err = errCutOff
	}
	openTunnels.Add(-1)
	tcpOf(t.origin).Close()
	t.client.server.finish(t.passage, t.up.count, t.down.count, t.err)
	t.client.close()
}
