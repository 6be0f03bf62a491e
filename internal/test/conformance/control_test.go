//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestControlAllows(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		named, numbered := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		port := newPort()
		server := listen(t, "tcp", "127.0.0.1:"+port)
		in, c, socket := s.enterWithSocket(t)
		c.wantRefused(t, named.Name, allDoors...)
		c.wantRefused(t, numbered.IPv4.String(), allDoors...)
		in.wantDeadEnd(t, "tcp", "127.0.0.1:"+port)
		wantUnknown(t, named)
		wantUntouched(t, numbered)
		wantNoCaller(t, server)

		wantClean(t, s.ctl(t, socket, "allow", named.Name, numbered.IPv4.String(), "localhost:"+port), "")
		c.wantReach(t, named, named.Name, allDoors...)
		for _, d := range allDoors {
			if body, err := c.get(d, "http://"+numbered.IPv4.String()+"/"); body != hello(numbered) {
				t.Errorf("the address via %s: got %q, %v", d, body, err)
			}
		}
		go func() {
			if conn, err := server.Accept(); err == nil {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}
		}()
		wantEcho(t, c.mustOpen(t, viaTransparent, "127.0.0.1:"+port))
	})
}

func TestControlDenyClosesTunnels(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		denied, kept := testenv.NewOrigin(t).TCP(7, nil), testenv.NewOrigin(t).TCP(7, nil)
		in, host := s.enterControlled(t, allow(denied.Name+":7", kept.Name+":7")...)
		c := in.client(t)
		var tunnels []net.Conn
		for _, d := range tunnelDoors {
			tunnels = append(tunnels, c.mustOpen(t, d, denied.Name+":7"))
			wantEcho(t, tunnels[len(tunnels)-1])
		}
		other := c.mustOpen(t, viaConnect, kept.Name+":7")
		wantEcho(t, other)
		before := denied.Seen()

		host.call(`"op":"deny","rules":[%q]`, denied.Name)
		for _, conn := range tunnels {
			wantReset(t, conn, nil)
		}
		if _, err := c.open(viaConnect, denied.Name+":7"); err == nil || !slices.Equal(denied.Seen(), before) {
			t.Errorf("after the deny: %v, and the origin saw %q", err, denied.Seen())
		}
		wantEcho(t, other)

		host.call(`"op":"replace","policy":{"allow":[%q]}`, denied.Name+":7")
		wantReset(t, other, nil)
		wantEcho(t, c.mustOpen(t, viaConnect, denied.Name+":7"))
	})
}

func TestControlOutlivesBadLinesAndTheEndOfInput(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		listed, other := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		in, host := s.enterControlled(t, allow(listed.Name)...)
		for _, fields := range []string{
			`"op":"replace","policy":{"allow":[%q],"denny":["*"]}`, `"op":"allow","rules":[%q,"a b"]`, `"op":"alow","rules":[%q]`,
		} {
			if reply := host.try(fields, other.Name); reply.OK || reply.Error == "" {
				t.Errorf("%s: got %+v", fields, reply)
			}
		}
		send(t, host.conn, strings.Repeat("x", 2<<20)+"\n")
		wantContains(t, host.next("reply").Error, "longer than")
		must(t, host.conn.(*net.UnixConn).CloseWrite())

		c := in.client(t)
		c.wantRefused(t, other.Name, viaConnect)
		c.wantReach(t, listed, listed.Name, viaConnect)
		wantUnknown(t, other)
		in.leave()
		host.next("exit")
	})
}

func TestControlDescriptorSeesTheWholeRun(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		events, theirs, err := os.Pipe()
		must(t, err)
		defer events.Close()
		log, socket := tempPath(t, "log"), tempPath(t, "control")
		cmd := s.command(t, []string{"--control-fd", "3", "--control", socket, "--log", log}, "sh", "-c", "kill -TERM $$")
		cmd.ExtraFiles = []*os.File{theirs}
		got := testenv.Run(t, cmd)
		theirs.Close()
		lines, err := io.ReadAll(events)
		must(t, err)
		if got.Signal != syscall.SIGTERM || string(lines) != readFile(t, log) {
			t.Errorf("got %v, with the events:\n%s", got, lines)
		}
		wantContains(t, string(lines), `"event":"start"`, `"event":"exit","status":143`)
		if _, err := os.Lstat(socket); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the socket is left: %v", err)
		}
	})
}

func TestStuckWatcherHoldsNothingUp(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		in, _ := s.enterControlled(t, "--quiet", "--allow", o.Name)
		c := in.client(t)
		for range 400 { // more lines than a socket pair holds
			conn, err := c.open(viaConnect, "unlisted.test:443")
			if _, refused := errors.AsType[*refusal](err); !refused {
				t.Fatalf("got %v", err)
			}
			conn.Close()
		}
		c.wantReach(t, o, o.Name, viaConnect)
		wantResult(t, in.leave(), 0, "")
	})
}

func TestControlSocketIsTheOwnersAlone(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	owner, root := setup{"netns", testenv.Ordinary}, setup{"netns", testenv.Root}
	socket := tempPath(t, "control")
	stale := listen(t, "unix", socket).(*net.UnixListener)
	stale.SetUnlinkOnClose(false)
	stale.Close()
	flags := []string{"--control", socket}
	wantFailure(t, owner.run(t, flags, "echo", "ran"), "belongs to another user")
	must(t, os.Chown(socket, int(owner.user), int(owner.user)))

	owner.enter(t, flags...).client(t)
	if info, err := os.Lstat(socket); err != nil || info.Mode() != os.ModeSocket|0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	wantFailure(t, owner.run(t, flags, "echo", "ran"), "is in use")
	wantContains(t, owner.ctl(t, socket, "status").Stdout, "mode netns, enforced")

	// The file's mode does not stop root.
	wantFailure(t, root.ctl(t, socket, "status"), "another user")
	conn, err := net.Dial("unix", socket)
	must(t, err)
	defer conn.Close()
	wantNext(t, conn, `{"v":1,"event":"reply","ok":false,"error":"refused: the peer is another user"}`)
}

func TestCommandCannotUseAControlSocket(t *testing.T) {
	test := func(t *testing.T, s setup, env ...string) {
		o := testenv.NewOrigin(t).HTTP(nil)
		dir := testenv.TempDir(t)
		own, later := filepath.Join(dir, "own"), filepath.Join(dir, "later")
		in := enter(t, withEnv(s.command(t, []string{"--control", own, "--allow-socket", dir}, probe(t), "sockets"), env...))
		c := in.client(t)
		s.enter(t, "--control", later).client(t)

		for _, socket := range []string{own, later} {
			conn, err := in.dial("unix", socket)
			must(t, err)
			_, _ = io.WriteString(conn, `{"v":1,"op":"allow","rules":["`+o.Name+`"]}`+"\n")
			wantNext(t, conn, `{"v":1,"event":"reply","ok":false,"error":"refused: the peer is inside a sandbox`)
			status := s.ctl(t, socket, "status").Stdout
			wantContains(t, status, "enforced")
			wantAbsent(t, status, o.Name)
		}
		c.wantRefused(t, o.Name, allDoors...)
		wantUnknown(t, o)
	}
	t.Run("this kernel", func(t *testing.T) { each(t, func(t *testing.T, s setup) { test(t, s) }) })
	t.Run("landlock4", func(t *testing.T) {
		eachUser(t, "seccomp", func(t *testing.T, s setup) { test(t, s, "_POSTERN_LANDLOCK_ABI=4") })
	})
}

// A name that starts with a NUL byte reads as none in Go's own addresses.
func TestControlSocketRefusesAnyNamedPeer(t *testing.T) {
	t.Parallel()
	_, _, socket := setup{"netns", testenv.Root}.enterWithSocket(t)
	conn, err := net.DialUnix("unix", &net.UnixAddr{Name: "@\x00" + newPort()}, &net.UnixAddr{Name: socket})
	must(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, `{"v":1,"op":"status"}`+"\n")
	wantNext(t, conn, `{"v":1,"event":"reply","ok":false,"error":"refused`)
}

func TestCommandCannotUseTheControlDescriptor(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		// A pipe, since unlike a socket it can be opened again through /proc.
		theirs, requests, err := os.Pipe()
		must(t, err)
		defer requests.Close()
		defer theirs.Close()
		must(t, theirs.Chmod(0o666))
		info, err := theirs.Stat()
		must(t, err)
		inode := info.Sys().(*syscall.Stat_t).Ino
		cmd := s.command(t, []string{"--control-fd", "3"}, "sh", "-c", `
for fd in /proc/self/fd/3 /proc/[0-9]*/fd/3; do
	if [ "$(readlink $fd)" = "$1" ]; then echo found $fd; fi
done 2>/dev/null
"$2" get "$3" || echo refused`, "sh", fmt.Sprintf("pipe:[%d]", inode), probe(t), "https://"+o.Name)
		cmd.ExtraFiles = []*os.File{theirs}
		wantResult(t, testenv.Run(t, cmd), 0, "refused\n")
		wantUnknown(t, o)
	})
}

func TestNodeExample(t *testing.T) {
	t.Parallel()
	approved, other := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	script := writeFile(t, tempPath(t, "embed.mjs"), readFile(t, "../../../contrib/node/embed.mjs"))
	bin := testenv.TempDir(t)
	must(t, os.Symlink(testenv.Postern(t), filepath.Join(bin, "postern")))
	cmd := testenv.Ordinary.Command(t, "node", script, approved.Name, probe(t), "get", "https://"+approved.Name, "https://"+other.Name)
	got := testenv.Run(t, withEnv(cmd, "PATH="+bin))
	wantResult(t, got, 1, hello(approved))
	wantContains(t, got.Stderr, "enforced: true", `blocked "`+other.Name+`"`, "exit status 1")
	wantUnknown(t, other)
}
