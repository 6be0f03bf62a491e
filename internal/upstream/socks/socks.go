// Package socks is the wire format of SOCKS5 (RFC 1928 and 1929), for the door
// and for the outer proxy. It resolves nothing and leaves out UDP and BIND.
package socks

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
)

// Versions of the protocol and of its password exchange.
const (
	Version         = 5
	PasswordVersion = 1
)

// Authentication methods.
const (
	NoAuth       = 0
	Password     = 2
	NoAcceptable = 0xff
)

// Connect is the command that opens a TCP connection.
const Connect = 1

// Replies.
const (
	Succeeded = iota
	GeneralFailure
	NotAllowed
	NetworkUnreachable
	HostUnreachable
	ConnectionRefused
	TTLExpired
	CommandUnsupported
	AddressUnsupported
)

// Address types.
const (
	typeIPv4 = 1
	typeName = 3
	typeIPv6 = 4
)

// ErrFormat is returned for a message with another version or address type.
var ErrFormat = errors.New("not a SOCKS5 message")

// ReplyText words a reply.
func ReplyText(code byte) string {
	texts := [...]string{"succeeded", "general failure", "not allowed by its rules", "network unreachable",
		"host unreachable", "connection refused", "timed out", "command not supported", "address type not supported"}
	if int(code) >= len(texts) {
		return "unknown"
	}
	return texts[code]
}

// AppendMessage appends a request or a reply, which differ only in whether code
// is a command. host is an address, or a name of at most 255 bytes.
func AppendMessage(b []byte, code byte, host string, port uint16) []byte {
	b = append(b, Version, code, 0)
	switch addr, err := netip.ParseAddr(host); {
	case err != nil:
		b = append(append(b, typeName, byte(len(host))), host...)
	case addr.Is4():
		b = append(append(b, typeIPv4), addr.AsSlice()...)
	default:
		b = append(append(b, typeIPv6), addr.AsSlice()...)
	}
	return binary.BigEndian.AppendUint16(b, port)
}

// ReadMessage reads a request or a reply, and not a byte more. code is set as
// soon as it is known, even if the rest is missing.
func ReadMessage(r io.Reader) (code byte, host string, port uint16, err error) {
	head, err := read(r, 4)
	if err != nil {
		return 0, "", 0, err
	}
	if head[0] != Version {
		return 0, "", 0, ErrFormat
	}
	var raw []byte
	switch head[3] {
	case typeIPv4:
		raw, err = read(r, 4)
	case typeIPv6:
		raw, err = read(r, 16)
	case typeName:
		raw, err = ReadCounted(r)
	default:
		err = ErrFormat
	}
	if err != nil {
		return head[1], "", 0, err
	}
	host = string(raw)
	if addr, ok := netip.AddrFromSlice(raw); ok && head[3] != typeName {
		host = addr.String()
	}
	raw, err = read(r, 2)
	return head[1], host, binary.BigEndian.Uint16(raw), err
}

// ReadCounted reads a length byte and then that many bytes.
func ReadCounted(r io.Reader) ([]byte, error) {
	n, err := read(r, 1)
	if err != nil {
		return nil, err
	}
	return read(r, int(n[0]))
}

func read(r io.Reader, n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(r, b)
	return b, err
}
