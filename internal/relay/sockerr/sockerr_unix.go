//go:build unix

package sockerr

import "syscall"

const (
	AddressInUse       = syscall.EADDRINUSE
	ConnectionRefused  = syscall.ECONNREFUSED
	ConnectionReset    = syscall.ECONNRESET
	HostUnreachable    = syscall.EHOSTUNREACH
	NetworkUnreachable = syscall.ENETUNREACH
)
