//go:build linux

package conformance

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

// serve starts postern serve and waits until it listens at addr.
func serve(t *testing.T, s setup, addr string, flags ...string) (*dialogue, client) {
	t.Helper()
	d := converse(t, s.user.Command(t, testenv.Postern(t), append([]string{"serve"}, flags...)...))
	d.expect(addr + "\n") // an error names the address too, in mid-line
	return d, clientAt(t, addr)
}

// clientAt returns a client on the host, of the proxy at addr.
func clientAt(t *testing.T, addr string) client {
	dial := func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { conn.Close() })
		return conn, conn.SetDeadline(time.Now().Add(patience))
	}
	return client{dial, addr}
}

func TestServe(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		addr, log := "127.0.0.1:"+newPort(), tempPath(t, "log")
		d, c := serve(t, s, addr, "--listen", addr, "--allow", allowed.Name, "--log", log, "--drain-timeout", "50ms")
		c.wantReach(t, allowed, allowed.Name, proxyDoors...)
		c.wantRefused(t, denied.Name, proxyDoors...)
		wantUnknown(t, denied)

		c.mustOpen(t, viaConnect, allowed.Name+":443") // an open tunnel does not keep it alive
		must(t, d.process.Signal(unix.SIGTERM))
		got := d.end()
		if got.Status != 0 {
			t.Error(got)
		}
		wantContains(t, got.Stdout, "postern: blocked "+denied.Name+":443")
		wantContains(t, readFile(t, log), `"allow"`, `"deny"`)
	})
}

func TestServeListensOnLoopbackByDefault(t *testing.T) {
	o := testenv.NewOrigin(t).HTTP(nil)
	_, c := serve(t, setup{user: testenv.Ordinary}, "127.0.0.1:8877", allow(o.Name)...)
	c.wantReach(t, o, o.Name, viaHTTP)
	own, _ := testenv.HostAddrs()
	if _, err := c.dial("tcp", own.String()+":8877"); err == nil {
		t.Error("the proxy is open to the network")
	}
}

func TestServeOnABusyPort(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		addr := listen(t, "tcp", "127.0.0.1:0").Addr().String()
		wantFailure(t, testenv.Run(t, s.user.Command(t, testenv.Postern(t), "serve", "--listen", addr)), addr, "in use")
	})
}

func TestServeAsItsOwnUpstream(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		port := newPort()
		for _, upstream := range []string{"http://127.0.0.1:", "http://localhost:", "socks5://127.0.0.1:"} {
			cmd := s.user.Command(t, testenv.Postern(t), "serve", "--listen", "127.0.0.1:"+port, "--upstream", upstream+port)
			wantFailure(t, testenv.Run(t, cmd), port, "is this proxy itself")
		}
	})
}
