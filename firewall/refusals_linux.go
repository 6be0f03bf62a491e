package firewall

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	nflogPacket, nflogConfig                   = unix.NFNL_SUBSYS_ULOG << 8, unix.NFNL_SUBSYS_ULOG<<8 | 1
	configCommand, configMode, configThreshold = 1, 2, 5
	commandBind, copyPacket, attributePayload  = 1, 2, 9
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
	fd, err := openNetfilter()
	if err != nil {
		return 0, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, reportBuffer)
	err = request(fd, message(nflogConfig, unix.NLM_F_ACK, unix.AF_UNSPEC, logGroup,
		attribute(configCommand, []byte{commandBind}),
		attribute(configMode, binary.BigEndian.AppendUint32(nil, loggedBytes), []byte{copyPacket, 0}),
		number(configThreshold, 1), // each packet at once
	))
	if err != nil {
		unix.Close(fd)
		return 0, os.NewSyscallError("nflog", err)
	}
	return fd, nil
}

// ReadRefusals calls report for each TCP or UDP packet that is waiting on fd. It
// returns whether the kernel had to drop reports.
func ReadRefusals(fd int, report func(to netip.AddrPort, udp bool)) (lost bool) {
	for buf := make([]byte, 8<<10); ; {
		n, err := unix.Read(fd, buf)
		if errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.EINTR) {
			lost = lost || errors.Is(err, unix.ENOBUFS)
			continue
		}
		if err != nil {
			return lost
		}
		messages, _ := syscall.ParseNetlinkMessage(buf[:n])
		for _, m := range messages {
			if m.Header.Type == nflogPacket && len(m.Data) > genericHeader {
				if to, protocol := destination(payloadOf(m.Data[genericHeader:])); protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP {
					report(to, protocol == unix.IPPROTO_UDP)
				}
			}
		}
	}
}

func payloadOf(attributes []byte) []byte {
	for len(attributes) >= unix.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(attributes))
		if size < unix.SizeofNlAttr || size > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == attributePayload {
			return attributes[unix.SizeofNlAttr:size]
		}
		attributes = attributes[min(len(attributes), (size+3)&^3):]
	}
	return nil
}

// destination reads an IP packet. The protocol is 0 if it is cut short.
func destination(packet []byte) (to netip.AddrPort, protocol byte) {
	var addr netip.Addr
	var transport int
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		addr, protocol, transport = netip.AddrFrom4([4]byte(packet[16:])), packet[9], int(packet[0]&15)*4
	case len(packet) >= 40 && packet[0]>>4 == 6:
		addr, protocol, transport = netip.AddrFrom16([16]byte(packet[24:])), packet[6], 40
		for (protocol == unix.IPPROTO_HOPOPTS || protocol == unix.IPPROTO_ROUTING || protocol == unix.IPPROTO_DSTOPTS) && transport+2 <= len(packet) {
			protocol, transport = packet[transport], transport+8+8*int(packet[transport+1])
		}
	}
	if !addr.IsValid() || transport+4 > len(packet) {
		return to, 0
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(packet[transport+2:])), protocol
}
