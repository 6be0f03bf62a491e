package proxy

import (
	"errors"
	"net"
	"os"
	"time"

	"github.com/postern/postern/internal/relay"
)

// accept hands each connection on l to serve, which must see that it is closed.
// One past the limit is reset.
func (s *Server) accept(l *net.TCPListener, serve func(*client)) {
	s.acceptOrRefuse(l, serve, (*client).abort)
}

// acceptOrRefuse is accept with another end for a connection past the limit.
func (s *Server) acceptOrRefuse(l *net.TCPListener, serve, refuse func(*client)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		l.Close()
		return
	}
	s.listeners = append(s.listeners, l)
	s.standby.keep()
	s.acceptor.Go(func() { s.acceptLoop(l, serve, refuse) })
}

// acceptLoop returns when Close closes l, or when stopListening has set its
// deadline and nothing is left in its queue.
func (s *Server) acceptLoop(l *net.TCPListener, serve, refuse func(*client)) {
	defer l.Close()
	draining := false
	for !draining || relay.HasPending(l) {
		conn, err := l.AcceptTCP()
		switch {
		case err == nil:
			if !s.shed(conn) {
				s.dispatch(conn, serve, refuse)
			}
		case draining || errors.Is(err, net.ErrClosed):
			return
		case errors.Is(err, os.ErrDeadlineExceeded):
			draining = true
			_ = l.SetDeadline(time.Now().Add(drainQuiet))
		case lacksDescriptor(err) && relay.HasPending(l) && s.standby.lend():
			// The next accept gets the lent descriptor, and shed resets that client.
		default:
			time.Sleep(acceptRetry)
		}
	}
}

// dispatch gives conn a goroutine, which ends with the client or hands it on.
// Close interrupts every client, and waits for it.
func (s *Server) dispatch(conn *net.TCPConn, serve, refuse func(*client)) {
	switch c, refusing := s.track(conn); {
	case c == nil:
	case refusing == 0:
		go serve(c)
	case refusing <= s.capacity.refusing:
		s.overloaded(s.capacity.full)
		go refuse(c)
	default:
		s.overloaded(s.capacity.full)
		c.abort()
	}
}
