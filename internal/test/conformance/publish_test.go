//go:build linux

package conformance

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/postern/postern/testenv"
)

func TestPublish(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		same, outside, moved, private := newPort(), newPort(), newPort(), newPort()
		in := s.enter(t, "--publish", same, "--publish", outside+":"+moved)
		for _, addr := range []string{"127.0.0.1:" + same, "[::1]:" + moved, "127.0.0.1:" + private} {
			l := in.listen(t, "tcp", addr)
			go func() {
				for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
					all, _ := io.ReadAll(conn) // to the half-close
					_, _ = conn.Write(all)
					conn.Close()
				}
			}()
		}
		for _, addr := range []string{"127.0.0.1:" + same, "127.0.0.1:" + outside, "[::1]:" + outside} {
			conn, err := net.Dial("tcp", addr)
			must(t, err)
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			_, err = io.WriteString(conn, addr)
			must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
			if got, err := io.ReadAll(conn); err != nil || string(got) != addr {
				t.Errorf("%s answered %q (%v)", addr, got, err)
			}
			conn.Close()
		}

		own, _ := testenv.HostAddrs()
		closed := []string{own.String() + ":" + same, own.String() + ":" + outside}
		if s.hasNamespace() {
			closed = append(closed, "127.0.0.1:"+private)
		}
		for _, addr := range closed {
			if conn, err := net.Dial("tcp", addr); err == nil {
				conn.Close()
				t.Errorf("%s is open", addr)
			}
		}
	})
}

func TestPublishThatCannotWork(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		busy, bridged := newPort(), newPort()
		listen(t, "tcp", "127.0.0.1:"+busy)
		wantFailure(t, s.run(t, []string{"--publish", busy}, "echo", "ran"), "--publish", busy, "in use")
		wantFailure(t, s.run(t, []string{"--publish", bridged, "--allow", "localhost:" + bridged}, "echo", "ran"), "--publish", bridged)
	})
}

func TestPublishedPortWithNoServerIsNoLoop(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		port := newPort()
		in := s.enter(t, "--publish", port, "--allow", "localhost:*")
		_, err := in.text("getenv", "HOME") // it runs
		must(t, err)
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		if err == nil {
			defer conn.Close()
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			_, err = conn.Read(make([]byte, 1))
		}
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestUnsetEnv(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		token := "token" + newPort()
		// The shell above postern holds the variables too.
		argv := s.argv(t, []string{"--unset-env", "AWS_*,TOKEN"}, "sh", "-c", `env; cat /proc/[0-9]*/environ /proc/[0-9]*/task/*/environ 2>/dev/null; true`)
		cmd := s.user.Command(t, "sh", append([]string{"-c", `"$@"; exit`, "sh"}, argv...)...)
		got := testenv.Run(t, withEnv(cmd, "AWS_KEY="+token, "TOKEN="+token, "TOKENS=kept"))
		wantContains(t, got.Stdout, "TOKENS=kept\n", "HTTPS_PROXY=")
		wantAbsent(t, got.Stdout, token)
	})
}
