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
	isIPv6 := conn.LocalAddr().(*net.TCPAddr).IP.To4() == nil
	level := unix.SOL_IP
	if isIPv6 {
		level = unix.SOL_IPV6
	}
	// x/sys has no getsockopt for a socket address, but this type begins with one.
	var info *unix.IPv6MTUInfo
	if controlErr := raw.Control(func(fd uintptr) {
		info, err = unix.GetsockoptIPv6MTUInfo(int(fd), level, unix.SO_ORIGINAL_DST)
	}); controlErr != nil {
		return dest, controlErr
	}
	if err != nil {
		return dest, os.NewSyscallError("getsockopt SO_ORIGINAL_DST", err)
	}
	sockaddr := (*[unix.SizeofSockaddrInet6]byte)(unsafe.Pointer(&info.Addr))
	addr := netip.AddrFrom4([4]byte(sockaddr[4:])) // its place in a sockaddr_in
	if isIPv6 {
		addr = netip.AddrFrom16(info.Addr.Addr)
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sockaddr[2:])), nil
}
