//go:build unix

// Package sigs says which signals postern passes on, and dies of one as the
// command did.
package sigs

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// Forwarded returns the signals that are meant for the command. One that this
// process was started ignoring, as by nohup, is left so for the command to inherit.
func Forwarded() []os.Signal {
	return slices.DeleteFunc([]os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGTERM, syscall.SIGWINCH,
	}, signal.Ignored)
}

// Die ends this process by sig, without a core file of its own.
func Die(sig syscall.Signal) {
	raise(sig)
	os.Exit(128 + int(sig)) // the first process of a PID namespace survives
}
