package proxy

import (
	"context"
	"net"
	"net/netip"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/diversion"
)

// Diverted is the server as the supervisor of mode seccomp uses it. That mode
// has no namespace, so the command's resolver files are the host's.
type Diverted struct{ server *Server }

// Diverted returns the server's side of a supervisor.
func (s *Server) Diverted() Diverted { return Diverted{s} }

// Serve takes the connections that intent knows. l is open to the whole host,
// so any other is reset.
func (d Diverted) Serve(l *net.TCPListener, intent func(*net.TCPConn) (diversion.Intent, bool)) {
	s := d.server
	s.accept(l, func(c *client) {
		switch in, known := intent(c.conn); {
		case !known:
			c.abort()
		case in.Door:
			s.serveDoor(c)
		case in.To.Port() == 53: // whatever the rules say of the host's name server
			s.serveDNSStream(c)
		default:
			s.serveCaptured(c, d.dest(in))
		}
	})
}

// dest takes an address from /etc/hosts for its name, unless it is allowed itself.
func (d Diverted) dest(in diversion.Intent) allowlist.Dest {
	byAddr := d.server.capturedDest(in.To)
	if len(in.Names) == 0 || d.server.lists(byAddr) {
		return byAddr
	}
	result := byAddr
	for _, name := range in.Names {
		named, err := allowlist.NewDest(name, in.To.Port())
		if err == nil && !named.Loopback() && (result == byAddr || d.server.lists(named)) {
			result = named
		}
	}
	return result
}

// Bridges reports whether a loopback address leads to the proxy.
func (d Diverted) Bridges(to netip.AddrPort) bool {
	dest := d.server.capturedDest(to)
	return d.server.lists(dest) || d.server.isOuter(dest)
}

// ServeLookups answers the DNS messages on conn, one in each read, and closes it.
func (d Diverted) ServeLookups(conn net.Conn) {
	s := d.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		conn.Close()
		return
	}
	s.running.Go(func() {
		defer conn.Close()
		defer context.AfterFunc(s.ctx, func() { conn.Close() })()
		for query := make([]byte, maxQuery); ; {
			n, err := conn.Read(query)
			if err != nil {
				return
			}
			if reply := s.answerDNS(query[:n]); reply != nil {
				_, _ = conn.Write(reply) // the next read fails too
			}
		}
	})
}
