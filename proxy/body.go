package proxy

import (
	"errors"
	"io"
	"sync/atomic"
)

// countingBody counts a body's bytes and keeps how it ended.
type countingBody struct {
	io.ReadCloser
	progress *atomic.Int64 // set for a request's body, which net/http closes itself
	atEnd    func()        // if set, called when the trailers are in
	count    atomic.Int64
	ended    atomic.Bool
	err      atomic.Pointer[error]
}

func (b *countingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.count.Add(int64(n))
	if b.progress != nil {
		b.progress.Add(1)
	}
	if errors.Is(err, io.EOF) {
		if !b.ended.Swap(true) && b.atEnd != nil {
			b.atEnd()
		}
	} else if err != nil {
		b.err.Store(new(err))
	}
	return n, err
}

// Close leaves a request's body open: closing it would wait for the rest.
func (b *countingBody) Close() error {
	if b.progress != nil {
		return nil
	}
	return b.ReadCloser.Close()
}

func (b *countingBody) failure() error {
	if err := b.err.Load(); err != nil {
		return *err
	}
	return nil
}
