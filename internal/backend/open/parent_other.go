//go:build !linux

package open

import "syscall"

// diesWithParent asks for nothing: only Linux has such a signal.
func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
