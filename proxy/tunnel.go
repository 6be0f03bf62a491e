package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/allowlist"
)

const reasonOpening allowlist.Reason = "malformed, oversized or unfinished TLS hello or HTTP header"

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
	s.relay(c, origin, p, true)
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

// relay returns at once for an upgraded request, whose opening is not checked.
func (s *Server) relay(c *client, origin stream, p *passage, checkOpening bool) {
	t := &tunnel{client: c, origin: origin, passage: p}
	t.up = flow{src: c.stream(), dst: origin, progress: &s.progress}
	t.down = flow{src: origin, dst: c.stream()}
	c.hasPayload.Store(true)
	s.mu.Lock()
	c.origin = origin
	if s.ctx.Err() != nil {
		c.interrupt()
	}
	s.mu.Unlock()

	openTunnels.Add(1)
	go t.down.start(func(err error) { t.end(&t.down, &t.up, err) })
	upDone := func(err error) {
		t.end(&t.up, &t.down, err)
		c.allSent()
	}
	open := func() {
		if err := t.sendOpening(checkOpening); err != nil {
			upDone(err)
		} else {
			t.up.start(upDone)
		}
	}
	switch {
	case len(c.unread) == 0 && t.up.parkFor(open):
	case checkOpening:
		open() // on the stack that the dial has grown
	default:
		go open()
	}
}

// sendOpening passes on the client's first bytes, once the host that they state
// is allowed. The origin's bytes flow meanwhile.
func (t *tunnel) sendOpening(check bool) error {
	c, p := t.client, t.passage
	sent := 0
	flush := func() error {
		err := t.up.write(c.unread[sent:])
		sent = len(c.unread)
		return err
	}
	defer func() {
		c.unread = nil
		_ = c.conn.SetReadDeadline(time.Time{})
	}()
	if !check {
		return flush()
	}

	o := &opening{buf: &c.unread}
	var deadline time.Time
	o.more = func() error {
		switch {
		case o.certainty == certain:
			if deadline.IsZero() {
				deadline = time.Now().Add(c.server.handshakeTimeout)
			}
			_ = c.conn.SetReadDeadline(deadline)
			return c.fill()
		case o.certainty == likely && sent == 0:
			_ = c.conn.SetReadDeadline(time.Now().Add(ambiguousDelay))
			if err := c.fill(); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
		// No host is stated yet, and the client may be waiting for an answer.
		if err := flush(); err != nil {
			return err
		}
		_ = c.conn.SetReadDeadline(time.Time{})
		return c.fill()
	}

	hosts, err := o.statedHosts()
	switch ended := errors.Is(err, io.EOF); {
	case ended && o.certainty != certain:
	case ended, errors.Is(err, errMalformed), errors.Is(err, errTooLarge), errors.Is(err, os.ErrDeadlineExceeded):
		return c.server.decided(p.dest, p.via, allowlist.Decision{Reason: reasonOpening})
	case err != nil:
		return err
	}
	stated := make([]allowlist.Dest, len(hosts))
	for i, host := range hosts {
		if stated[i], err = c.server.admitOpening(p.dest, p.via, host); err != nil {
			return err
		}
	}
	if err := c.server.hold(&p.lease, func() { p.lease.stated = stated }); err != nil {
		return err
	}
	return flush()
}

// end passes on how the direction f ended: a clean end as a half-close, and an
// error as a reset.
func (t *tunnel) end(f, other *flow, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A write in the other direction may have taken the error of a reset, and
	// left this read a clean end.
	if err == nil && !other.closed && wasReset(tcpOf(f.src)) {
		err = syscall.ECONNRESET
	}
	var failed writeError
	switch {
	case err == nil:
		f.closed = true
		if _, plain := f.dst.(*net.TCPConn); t.ended == 0 || !plain { // else the close below says it
			_ = f.dst.CloseWrite()
		}
	case errors.As(err, &failed):
		// What dst sent before it went is still due to src, within a limit.
		_ = f.src.SetWriteDeadline(time.Now().Add(t.client.server.handshakeTimeout))
	default:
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
