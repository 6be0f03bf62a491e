package proxy

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

type buffer = [bufferSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// flow is one direction of a tunnel. It holds a buffer or a pipe only while
// bytes are moving.
type flow struct {
	src, dst stream
	count    int64
	progress *atomic.Int64 // may be nil
	screen   *screen       // nil if the bytes pass unseen
	first    atomic.Uint32 // the first byte that was read, or zero
	closed   bool          // dst is half-closed; guarded by tunnel.mu
}

// writeError is a failure of the side written to.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

// openTunnels counts those of the whole process.
var openTunnels atomic.Int32

// parkFor reports whether the wait for src has been handed over, and resume will follow.
func (f *flow) parkFor(resume func()) bool {
	src, plain := f.src.(*net.TCPConn)
	return plain && openTunnels.Load() > maxUnparked && park(src, resume)
}

// start copies until src ends, and then calls done, with nil if it ended
// cleanly. It may return sooner, leaving the rest to another goroutine.
func (f *flow) start(done func(error)) {
	var run func()
	run = func() {
		for {
			if err := f.pass(); errors.Is(err, io.EOF) {
				done(nil)
				return
			} else if err != nil {
				done(err)
				return
			}
			if f.parkFor(run) {
				return
			}
		}
	}
	if !f.parkFor(run) {
		run()
	}
}

// pass waits for bytes, and moves them until they pause.
func (f *flow) pass() error {
	buf, n, err := readPooled(f.src)
	if err != nil {
		return err
	}
	if f.count == 0 {
		f.first.Store(uint32(buf[0]))
	}
	if f.screen != nil && f.screen.watching() {
		defer buffers.Put(buf)
		return f.screen.pass(buf[:n])
	}
	f.screen = nil
	err = f.write(buf[:n])
	buffers.Put(buf)
	if err == nil && n == bufferSize {
		return f.splice()
	}
	return err
}

func (f *flow) write(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	n, err := writeConn(f.dst, p)
	f.moved(n)
	if err != nil {
		return writeError{err}
	}
	return nil
}

func (f *flow) moved(n int) {
	f.count += int64(n)
	if f.progress != nil {
		f.progress.Add(1)
	}
}

// readHolding is readPooled for a connection that needs the buffer while it waits.
func readHolding(conn net.Conn) (*buffer, int, error) {
	buf := buffers.Get().(*buffer)
	// An error that came with bytes comes again at the next read.
	n, err := io.ReadAtLeast(conn, buf[:], 1)
	if err != nil {
		buffers.Put(buf)
		return nil, 0, err
	}
	return buf, n, nil
}
