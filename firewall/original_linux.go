package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OriginalDest returns where a connection was going when a [Capture] took it.
func OriginalDest(conn *net.TCPConn) (dest netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return dest, err
	}
	// The address's place in a sockaddr_in, or in a sockaddr_in6.
	level, start, end := unix.SOL_IP, 4, 8
	if conn.LocalAddr().(*net.TCPAddr).IP.To4() == nil {
		level, start, end = unix.SOL_IPV6, 8, 24
	}
	var info *unix.IPv6MTUInfo // the one option type that begins with a sockaddr_in6
	if controlErr := raw.Control(func(fd uintptr) {
		info, err = unix.GetsockoptIPv6MTUInfo(int(fd), level, unix.SO_ORIGINAL_DST)
	}); controlErr != nil {
		return dest, controlErr
	}
	if err != nil {
		return dest, os.NewSyscallError("getsockopt SO_ORIGINAL_DST", err)
	}
	sockaddr := (*[unix.SizeofSockaddrInet6]byte)(unsafe.Pointer(&info.Addr))
	addr, _ := netip.AddrFromSlice(sockaddr[start:end])
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sockaddr[2:])), nil
}
