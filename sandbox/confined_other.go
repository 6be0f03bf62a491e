//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"os"
	"runtime"
	"syscall"

	"github.com/postern/postern/internal/event"
)

func (r *run) worthTrying(t try) bool { return !t.uncaptured }

func (r *run) setUpConfined(context.Context, try) error {
	return &attemptError{"choosing a mechanism", errors.ErrUnsupported}
}

func diagnose(attempts []Attempt) *SetupError {
	return &SetupError{
		Attempts: attempts,
		Cause:    "no enforcing mode exists on " + runtime.GOOS,
		Remedies: append([]string{"to enforce: run postern in a Linux container or virtual machine"}, overrides...),
	}
}

func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func advise(event.Close) string { return "" }

type preparedFiles struct{}

func (r *run) prepareFiles() error { return nil }

func (r *run) removeAtEnd(dir string) error {
	r.undo.add(func() { _ = os.RemoveAll(dir) })
	return nil
}
