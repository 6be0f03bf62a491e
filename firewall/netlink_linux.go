package firewall

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// genericHeader is the size of struct nfgenmsg.
const genericHeader = 4

// attribute returns a netlink attribute.
func attribute(kind uint16, data ...[]byte) []byte {
	value := slices.Concat(data...)
	b := make([]byte, 0, unix.SizeofNlAttr+len(value)+3)
	b = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(b, uint16(unix.SizeofNlAttr+len(value))), kind)
	return append(append(b, value...), make([]byte, -len(value)&3)...)
}

func number(kind uint16, n uint32) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, n))
}

func text(kind uint16, s string) []byte { return attribute(kind, []byte(s), []byte{0}) }

// message returns a request to netfilter.
func message(kind, flags uint16, family byte, resource uint16, attributes ...[]byte) []byte {
	native, body := binary.NativeEndian, slices.Concat(attributes...)
	b := native.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+genericHeader+len(body)))
	b = native.AppendUint16(native.AppendUint16(b, kind), unix.NLM_F_REQUEST|flags)
	b = append(b, 0, 0, 0, 0, 0, 0, 0, 0, family, unix.NFNETLINK_V0) // after the sequence number and port
	return append(binary.BigEndian.AppendUint16(b, resource), body...)
}

func openNetfilter() (int, error) {
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
}

// request sends messages, one of which asks to be acknowledged, and returns the
// first error. The kernel has answered by the time that the write returns.
func request(fd int, messages []byte) error {
	if _, err := unix.Write(fd, messages); err != nil {
		return err
	}
	result := errors.New("no answer from the kernel")
	for answer := make([]byte, 64); ; {
		n, err := unix.Read(fd, answer)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return result
		case err != nil:
			return err
		case n < unix.SizeofNlMsghdr+4 || binary.NativeEndian.Uint16(answer[4:]) != unix.NLMSG_ERROR:
			continue
		}
		if errno := -int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); errno != 0 {
			return unix.Errno(errno)
		}
		result = nil
	}
}
