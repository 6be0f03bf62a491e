//go:build linux

package conformance

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// enforcing lists the modes that must keep every promise, with the programs
// that each needs.
var enforcing = []struct {
	mode  string
	needs []string
}{
	{"netns", nil},
	{"slirp", []string{"slirp4netns", "iptables", "ip6tables"}},
	{"seccomp", nil},
}

var users = []testenv.User{testenv.Root, testenv.Ordinary}

// patience bounds each wait for something that should happen at once.
const patience = 30 * time.Second

// A setup is one way to run postern. With no mode, none is passed.
type setup struct {
	mode string
	user testenv.User
}

// hasNamespace is false in the mode whose exceptions docs/seccomp.md lists.
func (s setup) hasNamespace() bool { return s.mode != "seccomp" }

// each runs test in every enforcing mode as both users, beside other tests.
func each(t *testing.T, test func(*testing.T, setup)) {
	t.Parallel()
	eachAlone(t, func(t *testing.T, s setup) {
		t.Parallel()
		test(t, s)
	})
}

// eachAlone is like each, with no other test running.
func eachAlone(t *testing.T, test func(*testing.T, setup)) {
	for _, e := range enforcing {
		for _, user := range users {
			t.Run(e.mode+"/"+user.String(), func(t *testing.T) {
				needMode(t, e.mode)
				test(t, setup{e.mode, user})
			})
		}
	}
}

// eachUser runs test as both users in one mode, which need not be enforcing.
func eachUser(t *testing.T, mode string, test func(*testing.T, setup)) {
	t.Parallel()
	for _, user := range users {
		t.Run(user.String(), func(t *testing.T) {
			t.Parallel()
			needMode(t, mode)
			test(t, setup{mode, user})
		})
	}
}

func needMode(t testing.TB, mode string) {
	t.Helper()
	for _, e := range enforcing {
		if e.mode == mode {
			for _, program := range e.needs {
				testenv.Need(t, program)
			}
		}
	}
}

func probe(t testing.TB) string { return testenv.Build(t, "internal/test/conformance/probe") }

func allow(rules ...string) []string {
	var flags []string
	for _, rule := range rules {
		flags = append(flags, "--allow", rule)
	}
	return flags
}

// argv is the whole command line of postern run.
func (s setup) argv(t testing.TB, flags []string, command ...string) []string {
	start := []string{testenv.Postern(t), "run"}
	if s.mode != "" {
		start = append(start, "--mode", s.mode)
	}
	return slices.Concat(start, flags, []string{"--"}, command)
}

func (s setup) command(t testing.TB, flags []string, command ...string) *exec.Cmd {
	t.Helper()
	argv := s.argv(t, flags, command...)
	return s.user.Command(t, argv[0], argv[1:]...)
}

func (s setup) run(t testing.TB, flags []string, command ...string) testenv.Result {
	t.Helper()
	return testenv.Run(t, s.command(t, flags, command...))
}

// without returns postern's command on a host that lacks something; see probe.
func (s setup) without(t testing.TB, what string, flags []string, command ...string) *exec.Cmd {
	t.Helper()
	return s.user.Command(t, probe(t), append([]string{"without", what}, s.argv(t, flags, command...)...)...)
}

func withEnv(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

func hello(o *testenv.Origin) string { return "hello from " + o.Name + "\n" }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func tempPath(t testing.TB, name string) string { return filepath.Join(testenv.TempDir(t), name) }

func wantResult(t testing.TB, got testenv.Result, status int, stdout string) {
	t.Helper()
	if got.Status != status || got.Stdout != stdout {
		t.Errorf("want exit status %d and stdout %q, got %v", status, stdout, got)
	}
}

// wantClean also demands that postern said nothing.
func wantClean(t testing.TB, got testenv.Result, stdout string) {
	t.Helper()
	wantResult(t, got, 0, stdout)
	if strings.Contains(got.Stderr, "postern:") {
		t.Errorf("a clean run is not silent: %s", got.Stderr)
	}
}

// wantFailure demands postern's own failure, of a command that would have printed.
func wantFailure(t testing.TB, got testenv.Result, mentions ...string) {
	t.Helper()
	wantResult(t, got, 125, "")
	wantContains(t, got.Stderr, mentions...)
	for line := range strings.Lines(got.Stderr) {
		if !strings.HasPrefix(line, "postern:") {
			t.Errorf("a line without the prefix: %q", line)
		}
	}
}

func wantContains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantAbsent(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q appears in:\n%s", part, text)
		}
	}
}

func wantUntouched(t testing.TB, o *testenv.Origin) {
	t.Helper()
	if seen := o.Seen(); len(seen) > 0 {
		t.Errorf("%s saw %q", o.Name, seen)
	}
}

// wantUnknown demands that not even the origin's name left the host.
func wantUnknown(t testing.TB, o *testenv.Origin) {
	t.Helper()
	wantUntouched(t, o)
	if lookups := testenv.Lookups(o.Name); len(lookups) > 0 {
		t.Errorf("the DNS server was asked for %q", lookups)
	}
}

var portsUsed atomic.Int32

// newPort returns a port that no other test uses, below the ephemeral range.
func newPort() string { return fmt.Sprint(20000 + portsUsed.Add(1)) }

// listen opens a listener on the host.
func listen(t testing.TB, network, address string) net.Listener {
	t.Helper()
	testenv.TempDir(t) // stops here if there is no test world
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// wantNoCaller demands an empty queue of a listener that nobody accepts from.
func wantNoCaller(t testing.TB, listener net.Listener) {
	t.Helper()
	raw, err := listener.(syscall.Conn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		if conn, _, err := unix.Accept4(int(fd), unix.SOCK_CLOEXEC); err == nil {
			unix.Close(conn)
			t.Errorf("a connection reached %v", listener.Addr())
		}
	}))
}

// eventually polls, for the few states whose change raises no event.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	for limit := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(limit) {
			t.Fatal(err)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
		panic("unreachable")
	}
}
