package sandbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/textfile"
)

// await runs a step of the set-up that reads the host's files, any of which may
// be a pipe with no writer or lie on a server that is down. Such a read cannot be
// interrupted, so at the deadline the step is left behind, and the run fails.
// What the step makes after that is undone as soon as it says how: see [cleanups].
func (r *run) await(ctx context.Context, what string, step func() error) error {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(r.ctx, max(time.Until(deadline), textfile.MinWait))
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if err := r.ctx.Err(); err != nil {
			return err
		}
		return fmt.Errorf("%s: %w", what, textfile.ErrStalled)
	}
}

// cleanups undoes what a run has made, last to first.
type cleanups struct {
	mu    sync.Mutex
	steps []func()
	over  bool
}

// add calls undo at once if the run is over.
func (c *cleanups) add(undo func()) {
	c.mu.Lock()
	over := c.over
	if !over {
		c.steps = append(c.steps, undo)
	}
	c.mu.Unlock()
	if over {
		undo()
	}
}

func (c *cleanups) run() {
	c.mu.Lock()
	c.over = true
	c.mu.Unlock()
	for _, undo := range slices.Backward(c.steps) {
		undo()
	}
}
