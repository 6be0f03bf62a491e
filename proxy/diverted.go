package proxy

import (
	"context"
	"net"
	"net/netip"

	"github.com/postern/postern/allowlist"
)

// Diverted is for postern's own use, and not meant for other modules. Through it
// a sandbox brings the server what its firewall, or the supervisor of mode
// seccomp, has diverted or stopped.
type Diverted struct{ server *Server }

// Diverted is for postern's own use, and not meant for other modules.
func (s *Server) Diverted() Diverted { return Diverted{s} }

// Intent is where a command meant a diverted connection to go. Like [Diverted],
// it is for postern's own use.
type Intent struct {
	To    netip.AddrPort
	Names []string // that the host's /etc/hosts gives to the address
	Door  bool     // To is the proxy port, as the command's proxy variables name it
}

// Serve takes the connections whose intent is known. l is open to the whole
// host, so any other is reset.
func (d Diverted) Serve(l *net.TCPListener, intent func(*net.TCPConn) (Intent, bool)) {
	s := d.server
	s.acceptOrRefuse(l, func(c *client) {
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
	}, func(c *client) {
		if in, known := intent(c.conn); known && in.Door {
			c.refuseExcess()
		} else {
			c.abort()
		}
	})
}

// dest takes an address from /etc/hosts for its name, unless it is allowed itself.
func (d Diverted) dest(in Intent) allowlist.Dest {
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

// Refuses reports whether a connection to an address is denied, so that connect
// itself can fail. A name's connection is left to its door, which can explain.
func (d Diverted) Refuses(in Intent) bool {
	dest := d.dest(in)
	return dest.Addr().IsValid() && dest.Port() != 53 && d.refuse(dest)
}

// RefusedByFirewall records a connection that never came.
func (d Diverted) RefusedByFirewall(to netip.AddrPort) { d.refuse(d.server.capturedDest(to)) }

func (d Diverted) refuse(dest allowlist.Dest) bool {
	s := d.server
	decision := s.policy.Load().Decide(dest)
	return !decision.Allowed && !s.isOuter(dest) && s.decided(dest, ViaTransparent, decision) != nil
}

// RefuseDatagram records a datagram that could not be sent.
func (d Diverted) RefuseDatagram(to netip.AddrPort) {
	s := d.server
	dest, decision := s.names.real(destOf(to)), allowlist.Decision{Reason: "datagrams cannot go to a name"}
	if dest.Addr().IsValid() {
		decision = s.policy.Load().DecideDatagram(dest)
	}
	s.report(Decision{
		Verdict: VerdictDeny, Host: dest.Host(), Port: dest.Port(), Via: ViaTransparent, UDP: true,
		Rule: decision.Rule.String(), Reason: string(decision.Reason), Needs: decision.Needs,
	})
}

// SyntheticRange returns the addresses that stand for names.
func (d Diverted) SyntheticRange() netip.Prefix { return d.server.names.prefix }
