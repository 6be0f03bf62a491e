package proxy

import (
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/postern/postern/internal/upstream/socks"
)

var (
	errStranger = errors.New("this proxy does not serve your address; to allow it: --allow-client")
	errLogin    = errors.New("this proxy needs a user and a password, as in http://USER:PASSWORD@HOST:PORT")
)

func (c *client) addr() netip.Addr { return addrPort(c.conn.RemoteAddr()).Addr().WithZone("") }

func (s *Server) serves(c *client) bool { return s.allowClient == nil || s.allowClient(c.addr()) }

func (s *Server) logsIn(c *client, user, password string) bool {
	return s.login == nil || s.login(c.addr(), user, password)
}

// turnAway refuses a client in its own protocol, and gives it little time to
// show which that is.
func (c *client) turnAway() {
	_ = c.conn.SetDeadline(time.Now().Add(lingerTimeout))
	if c.fill() == nil && c.unread[0] == socks.Version {
		c.closeWith([]byte{socks.Version, socks.NoAcceptable})
		return
	}
	c.refuseHTTP(errStranger)
}

// authorize checks the client of one HTTP request, given the values of its
// Proxy-Authorization. The address is checked anew, as a connection may outlive
// the answer that it got at first.
func (s *Server) authorize(c *client, fields []string) error {
	if !s.serves(c) {
		return errStranger
	}
	if s.login == nil {
		return nil
	}
	user, password, _ := (&http.Request{Header: http.Header{"Authorization": fields}}).BasicAuth()
	if !s.logsIn(c, user, password) {
		return errLogin
	}
	return nil
}
