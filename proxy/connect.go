package proxy

import (
	"bytes"
	"strings"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/upstream/socks"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

// serveDoor tells the three protocols of the proxy port apart.
func (s *Server) serveDoor(c *client) {
	growStack()
	const method = "CONNECT "
	if !s.serves(c) {
		c.turnAway()
		return
	}
	c.silent.Store(true)
	err := c.awaitFirst()
	c.silent.Store(false)
	for err == nil && len(c.unread) < len(method) && strings.HasPrefix(method, string(c.unread)) {
		err = c.fill()
	}
	switch {
	case err != nil:
		c.close()
	case c.unread[0] == socks.Version:
		s.serveSOCKS5(c)
	case bytes.HasPrefix(c.unread, []byte(method)):
		s.serveConnect(c)
	case c.unread[0] < '\n' || c.unread[0] == recordHandshake:
		c.refuseHTTP(badRequest("this port speaks HTTP and SOCKS5, without TLS"))
	default:
		s.web().serve(c, allowlist.Dest{})
	}
}

// serveConnect reads a CONNECT itself. That keeps the bytes right behind the
// header, and lets the gate see targets that net/http would refuse unreported.
func (s *Server) serveConnect(c *client) {
	o := &opening{more: c.fill, buf: &c.unread}
	line, err := o.line()
	var hops, logins []string
	fields := o.pos
	if err == nil {
		hops, err = o.header("via")
	}
	if err == nil {
		o.pos = fields
		logins, err = o.header("proxy-authorization")
	}
	if isOverload(err) {
		c.refuseHTTP(err)
		return
	}
	if err != nil {
		c.refuseHTTP(badRequest("the CONNECT header is incomplete, too large or malformed"))
		return
	}
	c.unread = c.unread[o.pos:]
	target := strings.TrimPrefix(line, "CONNECT ")
	if i := strings.LastIndex(target, " HTTP/1."); i >= 0 {
		target = target[:i]
	}
	if o.pos > smallOpening { // the tunnel would keep the whole header
		c.unread, target = bytes.Clone(c.unread), strings.Clone(target)
	}
	s.connect(c, target, hops, logins)
}

func (s *Server) connect(c *client, target string, via, logins []string) {
	if err := s.authorize(c, logins); err != nil {
		c.refuseHTTP(err)
		return
	}
	hops := strings.Join(via, ", ")
	dest, err := s.parseDest(target, ViaConnect)
	if err != nil {
		c.refuseHTTP(err)
		return
	}
	if len(hops) > maxVia || strings.ContainsFunc(hops, func(r rune) bool { return r < ' ' || r > '~' }) {
		c.refuseHTTP(badRequest("the Via header is malformed or too large"))
		return
	}
	s.tunnel(c, request{dest: dest, via: ViaConnect, hops: hops}, c.refuseHTTP, func() {
		_, _ = relay.Write(c.conn, []byte(established))
	})
}
