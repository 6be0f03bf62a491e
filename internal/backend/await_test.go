package backend

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/internal/textfile"
)

func TestAwait(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, takes time.Duration
		cancelled       bool
		want            error
	}{
		"in time":                  {deadline: 5 * time.Second, takes: 4 * time.Second},
		"quick, with no time left": {takes: textfile.MinWait / 2},
		"stalled":                  {deadline: 5 * time.Second, takes: time.Hour, want: textfile.ErrStalled},
		"cancelled":                {deadline: 5 * time.Second, takes: time.Millisecond, cancelled: true, want: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				if c.cancelled {
					cancel()
				}
				read := func() (string, error) {
					time.Sleep(c.takes)
					return "made", nil
				}
				discarded := make(chan string, 1)
				made, err := Await(ctx, "reading", read, func(made string) { discarded <- made })
				if err != nil {
					made = <-discarded // what comes too late must be undone
				}
				if !errors.Is(err, c.want) || made != "made" {
					t.Errorf("got %q, %v; want %v", made, err, c.want)
				}
			})
		})
	}
}
