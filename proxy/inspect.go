package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/postern/postern/allowlist"
)

const (
	reasonNotHTTP     allowlist.Reason = "its requests are inspected, and this is not HTTP over TLS"
	reasonNoAuthority allowlist.Reason = "its requests must be inspected, and there is no CA for that"
	reasonOtherHost   allowlist.Reason = "inside an inspected connection to another host"
)

const (
	refusedCertificate = "the certificate with which postern inspects this host"
	trustAdvice        = "it pins certificates, or has authorities of its own and must be pointed at $SSL_CERT_FILE"
)

// inspects reports whether a connection to d may carry nothing but checked requests.
func (s *Server) inspects(d allowlist.Dest) bool {
	list := s.policy.Load()
	return (list.Inspects(d) || s.secrets.goTo(d)) && list.Decide(d).Allowed && !s.isOuter(d)
}

// inspect ends the client's TLS here. Nothing is dialled, or reported as allowed,
// until a request has passed the gate.
func (s *Server) inspect(c *client, r request, refuse func(error), accept func()) {
	if s.authority == nil {
		refuse(s.decided(r.dest, r.via, allowlist.Decision{Reason: reasonNoAuthority}))
		return
	}
	accept()
	switch {
	case c.awaitFirst() != nil:
		c.close()
	case c.unread[0] == recordHandshake:
		s.serveTLS(c, r)
	case r.via == ViaTransparent && startsLikeHTTP1(c.unread):
		s.web().serve(c, r.dest)
	default:
		denied := s.decided(r.dest, r.via, allowlist.Decision{Reason: reasonNotHTTP})
		if startsLikeHTTP1(c.unread) {
			c.refuseHTTP(denied)
		} else {
			c.abort()
		}
	}
}

// sealedConn is the client's connection under its TLS.
type sealedConn struct {
	rereadStream
	web *webConn
}

func (s *Server) serveTLS(c *client, r request) {
	web := &webConn{client: c, captured: r.dest, inspected: r.via}
	sealed := &sealedConn{rereadStream{c.conn, io.MultiReader(bytes.NewReader(c.unread), c.conn)}, web}
	offered := false
	secure := tls.Server(sealed, &tls.Config{
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName != "" {
				if err := s.checkSameHost(r.dest, r.via, hello.ServerName); err != nil {
					return nil, err
				}
			}
			offered = true
			return s.authority.Leaf(r.dest.Host())
		},
	})
	c.unread = nil
	if err := secure.HandshakeContext(s.ctx); err != nil {
		var denied *denial
		if !errors.As(err, &denied) && s.ctx.Err() == nil {
			s.report(Close{Host: r.dest.Host(), Port: r.dest.Port(), Error: describeHandshake(err, offered), Notable: true})
		}
		c.close()
		return
	}
	_ = c.conn.SetDeadline(time.Time{})
	c.secure, web.Stream = secure, secure
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		s.web().handOver(secure, c) // net/http knows HTTP/2 by this type
	} else {
		s.web().handOver(web, c)
	}
}

func describeHandshake(err error, offered bool) string {
	if !offered {
		return "its requests are inspected, and the client's TLS hello does not suit HTTP (" + describe(err) + ")"
	}
	return "the client refused " + refusedCertificate + " (" + describe(err) + "); " + trustAdvice
}

// checkSameHost denies a server name or Host that is not the connection's.
func (s *Server) checkSameHost(d allowlist.Dest, via Via, authority string) error {
	stated, err := allowlist.NewDest(hostOnly(authority), d.Port())
	if _, port, splitErr := net.SplitHostPort(authority); splitErr == nil && port != "" {
		stated, err = allowlist.ParseDest(authority)
	}
	switch {
	case err != nil:
		return s.malformed(authority, via)
	case stated == d || stated.Port() == d.Port() && stated.Loopback() && d.Loopback():
		return nil
	}
	return s.decided(stated, via, allowlist.Decision{Reason: reasonOtherHost})
}

// destSet remembers destinations, and forgets them all when it is full.
type destSet struct {
	mu    sync.Mutex
	dests map[allowlist.Dest]bool
}

func (t *destSet) add(d allowlist.Dest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dests == nil || len(t.dests) >= maxLookups {
		t.dests = map[allowlist.Dest]bool{}
	}
	t.dests[d] = true
}

func (t *destSet) has(d allowlist.Dest) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dests[d]
}

// noteUnused reports an inspected client that sent no request. It spoke another
// protocol, or judged the certificate only after the handshake. Pools also open
// connections to spare, so silence counts only until the host's first request.
func (d *webDoor) noteUnused(c *webConn) {
	switch {
	case c.inspected == "" || c.used.Load() || d.server.ctx.Err() != nil:
	case c.spoke.Load():
		_ = d.server.decided(c.captured, c.inspected, allowlist.Decision{Reason: reasonNotHTTP}) // net/http has answered
	case !d.trusted.has(c.captured):
		d.server.report(Close{
			Host: c.captured.Host(), Port: c.captured.Port(), Notable: true,
			Error: "the client sent no HTTP request, so it may have refused " + refusedCertificate + "; " + trustAdvice,
		})
	}
}
