//go:build linux

package conformance

import (
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

// echo serves a listener until it is closed.
func echo(listener net.Listener) {
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

func (in *inside) wantEchoAt(t *testing.T, network, address string) {
	t.Helper()
	conn, err := in.dial(network, address)
	must(t, err)
	wantEcho(t, conn)
}

func TestServersThatTheCommandStarts(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		in := s.enter(t)
		for _, server := range [][2]string{
			{"tcp", "127.0.0.1:0"}, {"tcp", "[::1]:0"}, {"tcp", "localhost:" + newPort()},
			{"unix", tempPath(t, "own.sock")}, {"unix", "@own" + newPort()},
		} {
			listener := in.listen(t, server[0], server[1])
			echo(listener)
			in.wantEchoAt(t, server[0], listener.Addr().String())
		}
		wantClean(t, in.leave(), "")
	})
}

func TestLocalhostBridge(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		for _, only := range []string{"127.0.0.1:", "[::1]:"} {
			open, closed := newPort(), newPort()
			echo(listen(t, "tcp", only+open))
			other := listen(t, "tcp", ":"+closed)
			in := s.enter(t, allow("localhost:"+open)...)
			c := in.client(t)
			for _, host := range []string{"localhost:", "127.0.0.1:", "[::1]:"} {
				in.wantEchoAt(t, "tcp", host+open)
				in.wantDeadEnd(t, "tcp", host+closed)
				c.wantRefused(t, host+closed, proxyDoors...)
			}
			wantEcho(t, c.mustOpen(t, viaConnect, "localhost:"+open))
			wantEcho(t, c.mustOpen(t, viaSOCKS5, "localhost:"+open))
			wantNoCaller(t, other)
		}
	})
}

// ownAddrs are the addresses at which the test world's host reaches itself.
func ownAddrs() []netip.Addr {
	own4, own6 := testenv.HostAddrs()
	return []netip.Addr{own4, own6, netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), netip.IPv4Unspecified()}
}

func TestAddressGuard(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		port := newPort()
		server := listen(t, "tcp", ":"+port)
		rules, names := []string{"*:*", "0.0.0.0/0:*", "[::/0]:*"}, []string{}
		for _, addr := range ownAddrs() {
			listed := testenv.NewName(t, addr)
			rules, names = append(rules, listed+":"+port), append(names, listed, testenv.NewName(t, addr))
		}
		in := s.enter(t, append(allow(rules...), "--allow-private")...)
		c := in.client(t)
		for _, name := range names {
			_, err := c.open(viaConnect, name+":"+port)
			wantRefusal(t, err, 403)
			c.wantRefused(t, name+":"+port, allDoors...)
		}
		for _, addr := range ownAddrs() {
			c.wantRefused(t, net.JoinHostPort(addr.String(), port), allDoors...)
		}
		wantNoCaller(t, server)
		wantContains(t, in.leave().Stderr, "postern: blocked "+names[0])
	})
}

func TestGuardedAddressAmongPublicOnes(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		port := newPort()
		server := listen(t, "tcp", ":"+port)
		dest := testenv.NewName(t, append(ownAddrs(), testenv.NewOrigin(t).IPv4)...) + ":" + port
		s.enter(t, allow(dest)...).client(t).wantRefused(t, dest, allDoors...)
		wantNoCaller(t, server)
	})
}

func TestRuleForTheHostsOwnAddress(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		own, _ := testenv.HostAddrs()
		dest := net.JoinHostPort(own.String(), newPort())
		echo(listen(t, "tcp", dest))
		c := s.enter(t, allow(dest)...).client(t)
		eachDoor(t, tunnelDoors, func(t *testing.T, d door) { wantEcho(t, c.mustOpen(t, d, dest)) })
	})
}

// listenUnix makes a socket on the host that both users may connect to.
func listenUnix(t *testing.T, path string) net.Listener {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	listener := listen(t, "unix", path)
	must(t, os.Chmod(path, 0o777))
	return listener
}

// wellKnown are paths of services that are a way out. The tests make stand-ins
// in an empty /run of their own.
var wellKnown = []string{
	"/run/docker.sock",
	"/run/containerd/containerd.sock",
	"/run/podman/podman.sock",
	"/run/dbus/system_bus_socket",
	"/run/systemd/private",
	"/run/systemd/resolve/io.systemd.Resolve",
}

func TestHostSocketsAreHidden(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		ordinary := tempPath(t, "with space.sock")
		neighbour := writeFile(t, filepath.Join(filepath.Dir(ordinary), "neighbour"), "visible")
		servers := map[string]net.Listener{}
		for _, path := range append([]string{ordinary}, wellKnown...) {
			servers[path] = listenUnix(t, path)
		}
		abstract := "@host" + newPort()
		servers[abstract] = listen(t, "unix", abstract)

		// A socket from another network namespace shows only in mountinfo.
		foreign, mounted := tempPath(t, "foreign.sock"), writeFile(t, "/run/mounted.sock", "")
		var listener net.Listener
		testenv.InInternet(t, func() (err error) {
			listener, err = net.Listen("unix", foreign)
			return err
		})
		defer listener.Close()
		must(t, os.Chmod(foreign, 0o777))
		must(t, unix.Mount(foreign, mounted, "", unix.MS_BIND, ""))
		servers[mounted] = listener

		in := s.enter(t)
		for path, server := range servers {
			if _, err := in.dial("unix", path); err == nil {
				t.Errorf("%s is open to the command", path)
			} else {
				wantNoCaller(t, server)
			}
		}
		if text, err := in.text("read", neighbour); text != "visible" {
			t.Errorf("a file beside a hidden socket: %q, %v", text, err)
		}
	})
}

func TestRestartedServiceStaysHidden(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		const path = "/run/dbus/system_bus_socket"
		first := listenUnix(t, path)
		in := s.enter(t)
		in.client(t) // the command has started
		first.Close()
		second := listenUnix(t, path)
		if _, err := in.dial("unix", path); err == nil {
			t.Error("the new socket is open to the command")
		}
		wantNoCaller(t, second)
	})
}

func TestAllowedSockets(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		dir := testenv.TempDir(t)
		agent, named, inCovered := dir+"/agent.sock", dir+"/named.sock", "/run/dbus/system_bus_socket"
		for _, path := range []string{agent, named, inCovered} {
			echo(listenUnix(t, path))
		}
		hidden := []net.Listener{listenUnix(t, dir+"/other.sock"), listenUnix(t, "/run/dbus/other.sock")}

		cmd := s.command(t, []string{"--allow-socket", named, "--allow-socket", inCovered}, probe(t), "sockets")
		in := enter(t, withEnv(cmd, "SSH_AUTH_SOCK="+agent))
		for _, path := range []string{agent, named, inCovered} {
			in.wantEchoAt(t, "unix", path)
		}
		for _, server := range hidden {
			if _, err := in.dial("unix", server.Addr().String()); err == nil {
				t.Errorf("%v is open to the command", server.Addr())
			}
			wantNoCaller(t, server)
		}
	})
}

func TestNoNameReachesNscd(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		const path = "/run/nscd/socket"
		nscd, asked := listenUnix(t, path), make(chan string, 64)
		go func() {
			for {
				conn, err := nscd.Accept()
				if err != nil {
					return
				}
				request := make([]byte, 1024)
				n, _ := conn.Read(request)
				asked <- string(request[:n]) // before the close that lets the client go on
				conn.Close()
			}
		}()
		getent, denied := testenv.Need(t, "getent"), testenv.NewOrigin(t)
		const notFound = 2
		wantResult(t, s.run(t, nil, getent, "ahosts", denied.Name), notFound, "")
		wantUnknown(t, denied)
		if _, err := s.enter(t).dial("unix", path); err == nil {
			t.Errorf("%s is open to the command", path)
		}
		// Helpers such as iptables may talk to nscd too, but never about this name.
		nameArrived := func() (arrived bool) {
			for len(asked) > 0 {
				arrived = strings.Contains(<-asked, denied.Name) || arrived
			}
			return arrived
		}
		if nameArrived() {
			t.Error("the name reached nscd")
		}
		if testenv.Run(t, s.user.Command(t, getent, "ahosts", denied.Name)); !nameArrived() {
			t.Skip("this C library does not use nscd")
		}
	})
}
