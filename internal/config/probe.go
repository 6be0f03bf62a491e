package config

import (
	"errors"
	"time"

	"github.com/postern/postern/internal/textfile"
)

// A prober puts a deadline on the looks that Load takes at paths, which may lie
// on a file server that is down.
type prober struct {
	timeout time.Duration
	// stalled is the first look that got no answer. Load fails with it, since a
	// path may have been misread for want of that answer.
	stalled error
}

// probe returns look(path), for a path that comes from v. After a stall it fails at once.
func probe[T any](v value, path string, look func(string) (T, error)) (result T, err error) {
	p := v.source.prober
	switch {
	case p == nil:
		return look(path)
	case p.stalled != nil:
		return result, p.stalled
	}
	result, err = textfile.Await(p.timeout, func() (T, error) { return look(path) })
	if errors.Is(err, textfile.ErrStalled) {
		p.stalled = v.errorf("cannot look at %s: %w", show(path), err)
	}
	return result, err
}
