// Package inet makes and connects sockets on the calling thread, and so under that
// thread's namespace and filter. Package net would leave the thread to the runtime.
package inet

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Socket returns a socket of addr's family, which closes on exec.
func Socket(addr netip.Addr, socketType int) (int, error) {
	family := unix.AF_INET6
	if addr.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, socketType|unix.SOCK_CLOEXEC, 0)
	return fd, os.NewSyscallError("socket", err)
}

// Sockaddr returns an address as the kernel takes it.
func Sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// Connect goes on when a signal interrupts it.
func Connect(fd int, to netip.AddrPort) error {
	for {
		switch err := unix.Connect(fd, Sockaddr(to)); {
		case errors.Is(err, unix.EISCONN): // the interrupted call has got through meanwhile
			return nil
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
}
