//go:build linux

package conformance

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestLocalTrafficIsNotTracked(t *testing.T) {
	const rounds = 40
	each(t, func(t *testing.T, s setup) {
		if !s.hasNamespace() {
			return // it has no table of its own
		}
		o := testenv.NewOrigin(t).HTTP(nil)
		cmd := s.command(t, allow(o.Name), "sh", "-c", `"$0" sockets; cat /proc/sys/net/netfilter/nf_conntrack_count`, probe(t))
		in := enter(t, cmd)
		c := in.client(t)
		c.wantReach(t, o, o.Name, viaTransparent)
		for _, host := range []string{"127.0.0.1", "127.1.2.3", "::1", "192.0.0.8"} {
			open, closed := net.JoinHostPort(host, newPort()), net.JoinHostPort(host, newPort())
			in.listen(t, "tcp", open)
			for range rounds {
				for _, address := range []string{open, c.proxy} {
					_, err := in.dial("tcp", address)
					must(t, err)
				}
				datagrams, err := in.dial("udp", closed)
				must(t, err)
				send(t, datagrams, "ping")
			}
		}
		for range rounds {
			in.wantDeadEnd(t, "tcp", o.IPv4.String()+":443")
			wantSendFails(t, in, o.IPv4.String()+":443")
		}
		got := in.leave()
		if entries, err := strconv.Atoi(strings.TrimSpace(got.Stdout)); err != nil || entries == 0 || entries >= rounds {
			t.Errorf("want entries for the captured traffic alone, got %v", got)
		}
	})
}
