// Package sigs says which signals postern passes on, and dies of one as the
// command did.
package sigs

import (
	"os"
	"syscall"
)

// Forwarded returns the signals that are meant for the command.
func Forwarded() []os.Signal { return []os.Signal{os.Interrupt} }

// Die exits with the status that a shell gives to death by sig.
func Die(sig syscall.Signal) { os.Exit(128 + int(sig)) }
