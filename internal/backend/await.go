package backend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/textfile"
)

// Await runs a part of the set-up that reads the host's files, any of which may be
// a pipe with no writer or lie on a server that is down. Such a read cannot be
// interrupted, so when ctx ends the goroutine is left behind. If it succeeds after
// all, discard, unless nil, undoes what it made.
func Await[T any](ctx context.Context, what string, read func() (T, error), discard func(T)) (made T, err error) {
	type outcome struct {
		made T
		err  error
	}
	done := make(chan outcome, 1)
	go func() {
		made, err := read()
		done <- outcome{made, err}
	}()

	// A stalled back end may have used up the time, and the next must still get its turn.
	least := time.Now().Add(textfile.MinWait)
	select {
	case o := <-done:
		return o.made, o.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		select {
		case o := <-done:
			return o.made, o.err
		case <-time.After(time.Until(least)):
			err = fmt.Errorf("%s: %w", what, textfile.ErrStalled)
		}
	}
	go func() {
		if o := <-done; o.err == nil && discard != nil {
			discard(o.made)
		}
	}()
	return made, err
}
