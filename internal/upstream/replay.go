package upstream

import (
	"errors"
	"io"
	"sync"
)

var errSuperseded = errors.New("the body has gone to a later try")

// replay lets a request's body be read again from its start, for as long as
// little more than maxReplay of it has been read.
type replay struct {
	// reading is held while source is read, which a try that has been
	// answered may still be doing. What it gets is kept for the next.
	reading sync.Mutex
	source  io.Reader

	mu      sync.Mutex
	kept    []byte
	err     error // how source ended
	spilled bool  // too much has been read, and kept has been dropped
	current *replayReader
}

type replayReader struct {
	*replay
	offset int
}

// rewind ends the previous reader and returns a new one, or nil if it is too late.
func (r *replay) rewind() *replayReader {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spilled {
		return nil
	}
	r.current = &replayReader{replay: r}
	return r.current
}

func (r *replayReader) Read(p []byte) (n int, err error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.current != r:
		return 0, errSuperseded
	case r.offset < len(r.kept):
		n = copy(p, r.kept[r.offset:])
		r.offset += n
		return n, nil
	case r.err != nil:
		return 0, r.err
	case len(r.kept) > maxReplay:
		r.spilled = true
		r.kept = nil
	}
	r.mu.Unlock()
	n, err = r.source.Read(p)
	r.mu.Lock()
	r.err = err
	if !r.spilled {
		r.kept = append(r.kept, p[:n]...)
		r.offset += n
	}
	return n, err
}

// Close leaves the source to its owner.
func (r *replayReader) Close() error { return nil }
