package sockerr

import "golang.org/x/sys/windows"

const (
	AddressInUse       = windows.WSAEADDRINUSE
	ConnectionRefused  = windows.WSAECONNREFUSED
	ConnectionReset    = windows.WSAECONNRESET
	HostUnreachable    = windows.WSAEHOSTUNREACH
	NetworkUnreachable = windows.WSAENETUNREACH
)
