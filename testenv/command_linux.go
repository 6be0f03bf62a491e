package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// A User is an account on the host. Its value is its uid and its gid.
type User int

const (
	Root     User = 0
	Ordinary User = 1500 // holds no capability
)

// String returns the user's login name.
func (u User) String() string {
	if u == Root {
		return "root"
	}
	return "user"
}

// path follows Debian, where an ordinary user has no sbin directory.
func (u User) path() string {
	const path = "/usr/bin:/bin:/usr/local/bin"
	if u == Root {
		return path + ":/usr/sbin:/sbin:/usr/local/sbin"
	}
	return path
}

// Command returns a command that runs as the user, in an empty home directory,
// with an environment that inherits nothing from the machine. It is killed at a
// generous deadline, or when the test ends. A bare program name goes through
// [Need]. Append to Env and set fields of SysProcAttr, but replace neither.
func (u User) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	home := TempDir(t)
	must(t, os.Chmod(home, 0o755))
	if !strings.Contains(program, "/") {
		program = Need(t, program)
	}
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = home
	cmd.Env = append(trustEnv(),
		"PATH="+u.path(), "HOME="+home, "USER="+u.String(), "LANG=C.UTF-8",
		"NPM_CONFIG_GLOBALCONFIG=/etc/npmrc", stageVar+"="+stageNested)
	cmd.WaitDelay = deadline / 4 // for descendants that keep its output open
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	switch {
	case u == Root:
	case manyUIDs():
		must(t, os.Chown(home, int(u), int(u)))
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(u), Gid: uint32(u)}
	default:
		newUserNamespace(cmd.SysProcAttr, int(u))
	}
	t.Cleanup(func() {
		cancel()
		if cmd.Process != nil && cmd.ProcessState == nil {
			_ = cmd.Wait()
		}
	})
	return cmd
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int            // the exit code, or -1 after a signal
	Signal         syscall.Signal // the signal that ended it, or 0
}

// String lays the result out for a failure message.
func (r Result) String() string {
	end := fmt.Sprint("exit status ", r.Status)
	if r.Signal != 0 {
		end = fmt.Sprint("signal: ", r.Signal)
	}
	return fmt.Sprintf("%s\n--- stdout\n%s\n--- stderr\n%s", end, r.Stdout, r.Stderr)
}

// Run is [Start] and the wait in one.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd)()
}

// Start starts a [User.Command], collecting those of its output streams that
// are not set, and returns the function that waits for it. The test fails if
// the command cannot start, meets its deadline or leaves its output open.
func Start(t testing.TB, cmd *exec.Cmd) (wait func() Result) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	late := false // Wait orders the write before the read
	cmd.Cancel = func() error {
		late = true
		return cmd.Process.Kill()
	}
	must(t, cmd.Start())
	return func() Result {
		t.Helper()
		err := cmd.Wait()
		result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
		var exit *exec.ExitError
		switch {
		case late:
			t.Fatalf("%v: still running after %v\n%v", cmd, deadline, result)
		case errors.As(err, &exit):
			if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
				result.Signal = status.Signal()
			}
		case err != nil:
			t.Fatalf("%v: %v\n%v", cmd, err, result)
		}
		return result
	}
}

// succeed runs a set-up command and returns its output.
func succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := Run(t, cmd)
	if result.Status != 0 {
		t.Fatalf("testenv: %v: %v", cmd, result)
	}
	return result.Stdout
}

// closeWith closes c when ctx ends or the result is called, whichever is first.
func closeWith(ctx context.Context, c io.Closer) func() {
	stop := context.AfterFunc(ctx, func() { c.Close() })
	return func() {
		stop()
		c.Close()
	}
}
