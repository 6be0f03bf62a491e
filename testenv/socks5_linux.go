package testenv

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
)

// socksConn keeps the first error, after which it reads zeros and writes nothing.
type socksConn struct {
	conn net.Conn
	err  error
}

func (s *socksConn) read(n int) []byte {
	buf := make([]byte, n)
	if s.err == nil {
		_, s.err = io.ReadFull(s.conn, buf)
	}
	return buf
}

func (s *socksConn) readCounted() []byte { return s.read(int(s.read(1)[0])) }

func (s *socksConn) write(b ...byte) {
	if s.err == nil {
		_, s.err = s.conn.Write(b)
	}
}

// serveSOCKS5 serves the CONNECT command of RFC 1928.
func (p *Proxy) serveSOCKS5(client net.Conn) {
	s := &socksConn{conn: client}
	if !p.admitSOCKS5(s) {
		return
	}
	var host string
	switch addressType := s.read(4)[3]; addressType {
	case 1:
		host = netip.AddrFrom4([4]byte(s.read(4))).String()
	case 4:
		host = netip.AddrFrom16([16]byte(s.read(16))).String()
	default:
		host = string(s.readCounted())
	}
	target := net.JoinHostPort(host, strconv.Itoa(int(binary.BigEndian.Uint16(s.read(2)))))
	if s.err != nil {
		return
	}
	p.note("SOCKS5", target)

	const granted, notAllowed, unreachable = 0, 2, 4
	reply := func(code byte) { s.write(5, code, 0, 1, 0, 0, 0, 0, 0, 0) }
	origin, err := p.dial(target, true)
	switch {
	case errors.Is(err, errPortRefused):
		reply(notAllowed)
	case err != nil:
		reply(unreachable)
	default:
		defer closeWith(p.t.Context(), origin)()
		reply(granted)
		p.tunnel(client, origin, target)
	}
}

// admitSOCKS5 agrees on a method, and checks the password of RFC 1929.
func (p *Proxy) admitSOCKS5(s *socksConn) bool {
	const open, password, none = 0, 2, 0xff
	method := byte(open)
	if p.config.User != "" {
		method = password
	}
	if s.read(1)[0] != 5 || !slices.Contains(s.readCounted(), method) {
		s.write(5, none)
		return false
	}
	s.write(5, method)
	if method == open {
		return true
	}
	s.read(1)
	if user, secret := s.readCounted(), s.readCounted(); string(user) != p.config.User || string(secret) != p.config.Password {
		s.write(1, 1)
		return false
	}
	s.write(1, 0)
	return true
}
