package proxy

import (
	"context"
	"errors"
	"time"
)

var errCutOff = errors.New("cut off at the end of the run, with bytes undelivered")

// Drain stops listening, and waits until what the clients have sent is decided
// on and passed on, as the kernel would go on sending for a process that has
// exited. It is for when the clients have ended, so it does not wait for
// answers. It returns how many clients it gave up on with bytes undelivered.
func (s *Server) Drain(ctx context.Context) (undelivered int) {
	s.stopListening()

	done := make(chan struct{})
	go func() { // ends at Close at the latest
		s.unsent.Wait()
		close(done)
	}()
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	for stalled := time.Duration(0); stalled < drainStall; {
		before := s.progress.Load()
		select {
		case <-done:
			return 0
		case <-ctx.Done():
			return s.undelivered()
		case <-time.After(drainQuiet):
		}
		if stalled += drainQuiet; s.progress.Load() != before {
			stalled = 0
		} else if s.undelivered() == 0 {
			return 0 // only attempts that nobody waits for any more
		}
	}
	return s.undelivered()
}

func (s *Server) undelivered() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.clients {
		if c.undelivered() {
			n++
		}
	}
	return n
}

func (c *client) undelivered() bool {
	return !c.sent.Load() && (c.hasPayload.Load() || isPayload(peekQueued(c.conn)))
}

// isPayload is false for a TLS hello, which is of no use once its client has gone.
func isPayload(first []byte) bool { return len(first) > 0 && first[0] != recordHandshake }
