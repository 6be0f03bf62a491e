//go:build linux

package sandbox_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/sandbox"
	"github.com/postern/postern/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// shell returns a script's command, with a generous deadline.
func shell(t *testing.T, script string, args ...string) *sandbox.Cmd {
	t.Helper()
	testenv.TempDir(t) // stops here if there is no test world
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return sandbox.Command(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
}

func inEveryMode(t *testing.T, test func(*testing.T, sandbox.Mode)) {
	for _, mode := range []sandbox.Mode{sandbox.NetNS, sandbox.Seccomp, sandbox.Proxy, sandbox.Off} {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}

func TestPolicyAndResult(t *testing.T) {
	testenv.Need(t, "curl")
	allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	cmd := shell(t, `curl -s "http://$1"; curl -sf "http://$2"`, allowed.Name, denied.Name)
	cmd.Policy.Allow = []string{allowed.Name}
	var out, log bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Messages, cmd.Log = &out, &out, &out, &log

	result, err := cmd.Run()
	if exit, ok := errors.AsType[*sandbox.ExitError](err); !ok || exit.Code != 22 {
		t.Errorf("got %v, want curl's status 22", err)
	}
	if result.Mode != sandbox.NetNS || result.ExitCode != 22 || result.Allowed != 1 || result.Denied != 1 {
		t.Errorf("result: %+v", result)
	}
	if !strings.Contains(out.String(), "hello from "+allowed.Name) || !strings.Contains(out.String(), "postern: blocked "+denied.Name) {
		t.Errorf("output: %s", &out)
	}
	if seen := denied.Seen(); len(seen) > 0 || !strings.Contains(log.String(), `"event":"exit","status":22`) {
		t.Errorf("the denied origin saw %q; log: %s", seen, &log)
	}
}

func TestStreamsEnvironmentAndDirectory(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode sandbox.Mode) {
		dir := testenv.TempDir(t)
		extra, err := os.Create(filepath.Join(dir, "extra"))
		if err != nil {
			t.Fatal(err)
		}
		defer extra.Close()
		input := strings.Repeat("x", 1<<20)
		cmd := shell(t, `cat; echo "$PWD $A $1 $POSTERN_ACTIVE" >&2; echo four >&4; ! [ -e /proc/self/fd/3 ]`, "\xff")
		var stdout, stderr bytes.Buffer
		cmd.Modes, cmd.Dir, cmd.Env, cmd.ExtraFiles = []sandbox.Mode{mode}, dir, []string{"A=b"}, []*os.File{nil, extra}
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
		if _, err := cmd.Run(); err != nil {
			t.Fatal(err, &stderr)
		}
		written, _ := os.ReadFile(extra.Name())
		if stdout.String() != input || stderr.String() != dir+" b \xff "+string(mode)+"\n" || string(written) != "four\n" {
			t.Errorf("%d bytes out, stderr %q, descriptor 4 %q", stdout.Len(), &stderr, written)
		}
	})
}

// startAndAwaitLine returns once the command has printed a line.
func startAndAwaitLine(t *testing.T, cmd *sandbox.Cmd) {
	t.Helper()
	out, w := io.Pipe()
	cmd.Stdout = w
	cmd.Stdin, _ = io.Pipe() // never ends, and Wait does not need it to
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
}

func TestContextEndsTheCommand(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode sandbox.Mode) {
		testenv.TempDir(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		cmd := sandbox.Command(ctx, "sh", "-c", "echo ready; exec sleep 600")
		cmd.Modes = []sandbox.Mode{mode}
		startAndAwaitLine(t, cmd)
		cancel()
		if result, err := cmd.Wait(); !errors.Is(err, context.Canceled) || result.Signal != syscall.SIGKILL {
			t.Errorf("%+v, %v", result, err)
		}
	})
}

func TestSignal(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode sandbox.Mode) {
		cmd := shell(t, "echo ready; exec sleep 600")
		cmd.Modes = []sandbox.Mode{mode}
		startAndAwaitLine(t, cmd)
		if err := cmd.Signal(syscall.SIGUSR1); err != nil {
			t.Fatal(err)
		}
		result, err := cmd.Wait()
		if exit, ok := errors.AsType[*sandbox.ExitError](err); !ok || exit.Signal != syscall.SIGUSR1 || result.ExitCode != 128+int(syscall.SIGUSR1) {
			t.Errorf("%+v, %v", result, err)
		}
		if _, err := cmd.Wait(); err == nil || cmd.Start() == nil || !errors.Is(cmd.Signal(syscall.SIGUSR1), os.ErrProcessDone) {
			t.Error("a finished Cmd can be used again")
		}
	})
}

func TestProgramsThatCannotRun(t *testing.T) {
	inEveryMode(t, func(t *testing.T, mode sandbox.Mode) {
		dir := testenv.TempDir(t)
		for name, code := range map[string]int{"no-such-program": 127, dir + "/missing": 127, dir: 126} {
			cmd := sandbox.Command(t.Context(), name)
			cmd.Modes = []sandbox.Mode{mode}
			_, err := cmd.Run()
			if failed, ok := errors.AsType[*sandbox.ExecError](err); !ok || failed.ExitCode() != code || errors.Is(err, exec.ErrNotFound) != (name[0] != '/') {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestNothingStartsOnBadInput(t *testing.T) {
	for want, spoil := range map[string]func(*sandbox.Cmd){
		"bad rule":            func(c *sandbox.Cmd) { c.Policy.Deny = []string{"a..test"} },
		"unknown mode":        func(c *sandbox.Cmd) { c.Modes = []sandbox.Mode{"none"} },
		"bad outer proxy":     func(c *sandbox.Cmd) { c.Upstream = "ftp://p.test" },
		"working directory":   func(c *sandbox.Cmd) { c.Dir = "/no/such/dir" },
		"neither a socket":    func(c *sandbox.Cmd) { c.AllowSockets = []string{"/etc/passwd"} },
		"NUL":                 func(c *sandbox.Cmd) { c.Args = append(c.Args, "\x00") },
		"the set-up deadline": func(c *sandbox.Cmd) { c.SetupTimeout = time.Nanosecond },
	} {
		marker := filepath.Join(testenv.TempDir(t), "ran")
		cmd := shell(t, `: > "$1"`, marker)
		spoil(cmd)
		_, err := cmd.Run()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if setup, ok := errors.AsType[*sandbox.SetupError](err); ok != strings.Contains(want, "deadline") || ok && setup.Attempts[0].Step == "" {
			t.Errorf("%s: %#v", want, err)
		}
		if _, err := os.Stat(marker); err == nil {
			t.Errorf("%s: the command ran", want)
		}
	}
}
