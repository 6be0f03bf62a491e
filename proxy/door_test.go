package proxy

import (
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
)

const viaLine Via = "line"

// serveLine is a whole door. Its client sends "host:port" on a line of its own.
func (s *Server) serveLine(c *client) {
	from := c.at(viaLine)
	refuse := func(error) { c.closeWith([]byte("no\n")) }
	o := &opening{more: c.fill, buf: &c.unread}
	target, err := o.line()
	if err != nil {
		refuse(err)
		return
	}
	c.unread = c.unread[o.pos:]
	dest, err := s.parseDest(from, target)
	if err != nil {
		refuse(err)
		return
	}
	s.tunnel(c, request{from: from, dest: dest}, refuse, func() { _, _ = io.WriteString(c.conn, "yes\n") })
}

func TestANewDoorNeedsOnlyTheGate(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback4.AsSlice()})
	must(t, err)
	r := newRig(t, Options{}, site)
	r.accept(l, r.serveLine)
	r.addr = l.Addr().String()
	port := serveTCP(t, echo)
	for _, c := range []struct{ host, payload, want string }{
		{"a.test", "\x00ping", "yes\n\x00ping"},
		{"b.test", "\x00ping", "no\n"},
		{"a..test", "", "no\n"},
	} {
		p := r.dial(t)
		p.say(t, fmt.Sprintf("%s:%d\n%s", c.host, port, c.payload))
		p.expect(t, c.want)
	}
	r.Close()
	var got []string
	for _, e := range r.events {
		if d, ok := e.(Decision); ok {
			got = append(got, fmt.Sprint(d.Verdict, " by ", d.Via))
		}
	}
	if want := []string{"allow by line", "deny by line", "deny by line"}; !slices.Equal(got, want) {
		t.Errorf("decisions: %q", got)
	}
}
