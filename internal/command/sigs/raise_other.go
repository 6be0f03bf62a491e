//go:build unix && !linux

package sigs

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// raise handles the signals that the Go runtime itself dies of quietly.
func raise(sig syscall.Signal) {
	if sig == syscall.SIGHUP || sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGKILL {
		signal.Reset(sig)
		_ = syscall.Kill(os.Getpid(), sig)
		time.Sleep(time.Second) // another thread takes it
	}
}
