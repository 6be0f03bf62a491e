package firewall

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	nflogPacket = unix.NFNL_SUBSYS_ULOG << 8
	nflogConfig = unix.NFNL_SUBSYS_ULOG<<8 | 1

	configCommand   = 1
	configMode      = 2
	configThreshold = 5

	commandBind      = 1
	copyPacket       = 2
	attributePayload = 9
)

const (
	logGroup = 1
	// loggedBytes reaches the ports behind a few IPv6 extension headers.
	loggedBytes = 256
	// reportBuffer is asked for; the host may grant less.
	reportBuffer = 4 << 20
)

// OpenRefusals returns a socket on which the kernel reports what a [Capture]
// with Report set refuses in the calling thread's namespace.
func OpenRefusals() (int, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return 0, kernelError(err)
	}
	defer conn.Close()

	config := newAttributes()
	config.Uint8(configCommand, commandBind)
	config.Bytes(configMode, append(binary.BigEndian.AppendUint32(nil, loggedBytes), copyPacket, 0))
	config.Uint32(configThreshold, 1) // report each packet at once
	data, err := config.Encode()
	if err == nil {
		err = request(conn, message(nflogConfig, netlink.Acknowledge, unix.AF_UNSPEC, logGroup, data))
	}
	if err != nil {
		return 0, os.NewSyscallError("nflog", kernelError(err))
	}

	fd, err := duplicate(conn)
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, reportBuffer)
	}
	return fd, err
}

// duplicate returns a descriptor of the socket that outlasts conn. It does not block.
func duplicate(conn *netlink.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, cmp.Or(controlErr, err)
}

// ReadRefusals calls report for each TCP or UDP packet that is waiting on fd. It
// returns whether the kernel had to drop reports.
func ReadRefusals(fd int, report func(to netip.AddrPort, udp bool)) (lost bool) {
	buf := make([]byte, 8<<10)
	for {
		n, err := unix.Read(fd, buf)
		switch {
		case errors.Is(err, unix.ENOBUFS):
			lost = true
			continue
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return lost
		}
		messages, _ := syscall.ParseNetlinkMessage(buf[:n])
		for _, m := range messages {
			to, protocol := destination(loggedPacket(m))
			if protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP {
				report(to, protocol == unix.IPPROTO_UDP)
			}
		}
	}
}

// loggedPacket returns the start of the IP packet that m reports, or nil.
func loggedPacket(m syscall.NetlinkMessage) []byte {
	if m.Header.Type != nflogPacket || len(m.Data) < genericHeader {
		return nil
	}
	attributes, err := netlink.NewAttributeDecoder(m.Data[genericHeader:])
	if err != nil {
		return nil
	}
	for attributes.Next() {
		if attributes.Type() == attributePayload {
			return attributes.Bytes()
		}
	}
	return nil
}

// destination reads an IP packet. The protocol is 0 if it is cut short.
func destination(packet []byte) (to netip.AddrPort, protocol byte) {
	var addr netip.Addr
	var transport int // where the TCP or UDP header starts
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		addr = netip.AddrFrom4([4]byte(packet[16:]))
		protocol = packet[9]
		transport = int(packet[0]&15) * 4
	case len(packet) >= 40 && packet[0]>>4 == 6:
		addr = netip.AddrFrom16([16]byte(packet[24:]))
		protocol = packet[6]
		transport = 40
		for isExtensionHeader(protocol) && transport+2 <= len(packet) {
			protocol = packet[transport]
			transport += 8 + 8*int(packet[transport+1])
		}
	}
	if !addr.IsValid() || transport+4 > len(packet) {
		return to, 0
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(packet[transport+2:])), protocol
}

func isExtensionHeader(protocol byte) bool {
	return protocol == unix.IPPROTO_HOPOPTS || protocol == unix.IPPROTO_ROUTING || protocol == unix.IPPROTO_DSTOPTS
}
