// Package upload saves the answer of a server that refuses a request's body.
// Such a server answers and closes, so the next write fails, and http.Transport
// would report that failure in place of the answer.
package upload

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/relay/sockerr"
)

// grace bounds the wait for a reader that is held up by its own client.
const grace = 5 * time.Second

// Watch belongs to one connection of a transport.
type Watch struct {
	active atomic.Bool
	reset  atomic.Pointer[error]
	closed chan struct{}
	once   sync.Once
}

// NewWatch returns a watch for a connection that has yet to carry a request.
func NewWatch() *Watch { return &Watch{closed: make(chan struct{})} }

// Begin says whether the next request has a body.
func (w *Watch) Begin(hasBody bool) { w.active.Store(hasBody) }

// Wrote takes the error of a write. If an upload has failed, it waits until the
// transport has read what there is and closed the connection.
func (w *Watch) Wrote(err error) {
	if err == nil || !w.active.Load() || errors.Is(err, net.ErrClosed) {
		return
	}
	if errors.Is(err, sockerr.ConnectionReset) {
		w.reset.Store(new(err))
	}
	select {
	case <-w.closed:
	case <-time.After(grace):
	}
}

// Read corrects the error of a read. The kernel reports a reset once, and a
// write that took it leaves the reader what looks like a clean end.
func (w *Watch) Read(err error) error {
	if reset := w.reset.Load(); reset != nil && errors.Is(err, io.EOF) {
		return *reset
	}
	return err
}

// Close ends the wait.
func (w *Watch) Close() { w.once.Do(func() { close(w.closed) }) }
