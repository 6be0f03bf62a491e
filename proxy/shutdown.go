package proxy

import (
	"context"
	"time"
)

// Shutdown stops listening, closes the clients that have no request under way,
// and waits until the others have ended or ctx has. Unlike [Server.Drain] it is
// for clients that are still there, and waits for their answers. [Server.Close]
// ends what is left.
func (s *Server) Shutdown(ctx context.Context) {
	s.web().http.SetKeepAlivesEnabled(false)
	s.stopListening()
	grace := time.After(silentGrace)
	for s.Connections() > 0 {
		select {
		case <-s.vacated:
		case <-grace:
			s.closeSilent()
		case <-ctx.Done():
			return
		}
	}
}

// Connections returns how many clients are connected.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.clients)
}

// stopListening closes the listeners, having accepted what is queued on them.
func (s *Server) stopListening() {
	s.mu.Lock()
	for _, l := range s.listeners {
		_ = l.SetDeadline(time.Now())
	}
	s.mu.Unlock()
	s.acceptor.Wait()
}

func (s *Server) closeSilent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.clients {
		if c.silent.Load() {
			c.conn.Close()
		}
	}
}
