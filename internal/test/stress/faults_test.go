//go:build linux

package stress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

func resetAtOnce(conn *net.TCPConn) { _ = conn.SetLinger(0) }

func resetMidway(conn *net.TCPConn) {
	_, _ = io.CopyN(struct{ io.Writer }{conn}, conn, 20_000)
	resetAtOnce(conn)
}

func TestOriginsThatResetOrStall(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		o, dest := newEcho(t)
		count := size(30, 300)
		var stalled atomic.Int64
		resume := make(chan struct{})
		o.TCP(8, resetAtOnce).TCP(9, resetMidway).TCP(10, func(conn *net.TCPConn) {
			// None moves until all are stalled, with their senders pushing.
			if stalled.Add(1) == int64(count) {
				time.AfterFunc(300*time.Millisecond, func() { close(resume) })
			}
			select {
			case <-resume:
			case <-t.Context().Done():
			}
			echo(conn)
		})
		s := start(t, postern(t, mode, []string{"--allow", o.Name + ":*"}, "obey"))
		baseline := s.descriptors()
		for _, port := range []string{":8", ":9", ":11"} { // the last is closed
			s.wantNone(count, 64<<10, o.Name+port)
		}
		s.wantAll(count, 1<<20, o.Name+":10")
		s.wantAll(count, 1000, dest)
		s.settle(baseline)
		s.end()
	})
}

func TestAnOuterProxyThatResetsOrStalls(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		o, _ := newEcho(t)
		// The port that it is asked for says how it behaves.
		outer := testenv.NewOrigin(t, testenv.IPv4Only).TCP(3128, func(conn *net.TCPConn) {
			r, err := http.ReadRequest(bufio.NewReader(conn))
			if err != nil {
				return
			}
			const granted = "HTTP/1.1 200 OK\r\n\r\n"
			fault := map[string]struct {
				answer string
				then   func(*net.TCPConn)
			}{
				"1": {"", resetAtOnce}, "2": {granted[:10], resetAtOnce}, "3": {granted, resetMidway},
				"4": {"", echo}, "5": {granted[:10], echo}, "7": {granted, echo},
			}[r.URL.Port()]
			_, _ = io.WriteString(conn, fault.answer)
			fault.then(conn)
		})
		s := start(t, postern(t, mode, []string{"--allow", o.Name + ":*", "--upstream", outer.Name + ":3128", "--upstream-timeout", "1s"}, "obey"))
		baseline, count := s.descriptors(), size(30, 60)
		for port := range size(4, 5) {
			s.wantNone(count, 64<<10, fmt.Sprint(o.Name, ":", port+1))
		}
		s.wantAll(3, 64<<10, o.Name+":7")
		s.settle(baseline)
		if said := s.end(); !strings.Contains(said, "outer proxy") {
			t.Errorf("postern said %q", said)
		}
		if seen := o.Seen(); len(seen) > 0 {
			t.Errorf("postern went round the outer proxy: %q", seen)
		}
	})
}

func TestDescriptorsRunOut(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		_, dest := newEcho(t)
		s := start(t, withDescriptors(400, postern(t, mode, []string{"--allow", dest}, "obey")))
		baseline := s.descriptors()
		if got := s.tunnels(300, 1000, dest); got.ok == 0 || got.failed == 0 {
			t.Errorf("past the limit: %v", got)
		}
		s.settle(baseline)
		s.wantAll(30, 1000, dest)
		if said := s.end(); strings.Count(said, "connections are open") != 1 || !strings.Contains(said, "ulimit -n") {
			t.Errorf("postern said %q", said)
		}
	})
}

// The limit falls under the running process, as if another part of it had taken
// the descriptors that the proxy counts on.
func TestDescriptorsAreTakenAway(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		_, dest := newEcho(t)
		s := start(t, postern(t, mode, []string{"--allow", dest}, "obey"))
		baseline := s.descriptors()
		if got := testenv.Run(t, command(t, "prlimit", fmt.Sprint("--pid=", s.pid), fmt.Sprint("--nofile=", len(baseline)+40))); got.Status != 0 {
			t.Skip(got)
		}
		if got := s.tunnels(200, 1000, dest); got.failed == 0 {
			t.Errorf("past the limit: %v", got)
		}
		// If Go could not open resolv.conf, it tries again only after some seconds.
		eventually(t, func() error {
			if got := s.tunnels(3, 1000, dest); got.failed > 0 {
				return fmt.Errorf("afterwards: %v", got)
			}
			return nil
		})
		s.settle(baseline)
		s.end()
	})
}

func TestTheLogsDiskFills(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		_, dest := newEcho(t)
		denied, deniedDest := newEcho(t)
		disk := testenv.TempDir(t)
		must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("mode=777,size=", 2*os.Getpagesize())))
		defer func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
		log, filler := filepath.Join(disk, "log"), filepath.Join(disk, "filler")
		must(t, os.WriteFile(filler, []byte("x"), 0o600))
		flags := []string{"--allow", dest, "--log", log}

		s := start(t, postern(t, mode, flags, "obey"))
		s.wantAll(os.Getpagesize()/64, 1000, dest)
		s.wantNone(3, 1000, deniedDest)
		if said := s.end(); strings.Count(said, "the log is incomplete") != 1 {
			t.Errorf("postern said %q", said)
		}
		must(t, os.Remove(filler))
		testenv.Run(t, command(t, postern(t, mode, flags, "once", dest)...))
		if counts := countEvents(t, log); counts["start"] != 2 || counts["torn"] > 1 || len(denied.Seen()) > 0 {
			t.Errorf("the log has %v, and the denied origin saw %q", counts, denied.Seen())
		}
	})
}

func TestKilledAtEachStep(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		o, _ := newEcho(t)
		argv := postern(t, mode, nil, "once", o.IPv4.String()+":7")
		kills := 0
		for call := 1; ; call += size(5, 1) {
			cmd := command(t, append([]string{load(t), "kill", strconv.Itoa(call)}, argv...)...)
			cmd.Env = append(cmd.Env, "TMPDIR="+cmd.Dir)
			got := testenv.Run(t, cmd)
			left, err := os.ReadDir(cmd.Dir)
			if got.Status != 0 || err != nil || len(left) > 0 || len(o.Seen()) > 0 {
				t.Fatalf("at call %d: files %v (%v), and the origin saw %q: %v", call, left, err, o.Seen(), got)
			}
			if strings.HasSuffix(got.Stdout, "survived\n") {
				parseOutcome(t, got.Stdout)
				break
			}
			kills++
		}
		if t.Logf("killed at %d points", kills); kills < 2 {
			t.Error("the set-up was not traced")
		}
	})
}
