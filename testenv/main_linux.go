package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stageVar tells a re-executed test binary which of its parts to play.
	stageVar    = "TESTENV_STAGE"
	stageInit   = "init"   // process 1 of the world: mounts, then reaps
	stageTests  = "tests"  // builds the network and runs the tests
	stageNested = "nested" // started by a test, inside a world that stands

	// exitNoWorld is how an inner stage reports that set-up failed.
	exitNoWorld = 113

	// deadline bounds every command and every wait. It only turns a hang into
	// a failure, so it is far longer than anything takes on a loaded machine.
	deadline = 90 * time.Second
)

// errNoWorld is nil only in the process that runs the tests inside the world.
var errNoWorld = errors.New("TestMain does not call testenv.Main, or this process was started by a test")

// /proc/self describes the main thread, so no goroutine that changes its own
// thread's namespaces may ever land on it.
func init() { runtime.LockOSThread() }

// Main runs the tests inside the private world and exits. Call it from
// TestMain. If the machine refuses the namespaces, the tests run in place, and
// each one that uses this package is skipped.
func Main(m *testing.M) {
	switch os.Getenv(stageVar) {
	case "":
		status, err := enterWorld()
		if err == nil {
			os.Exit(status)
		}
		errNoWorld = fmt.Errorf("the test world needs root or unprivileged user namespaces: %w", err)
	case stageInit:
		exitOn(mountWorld())
		status, err := runTests()
		exitOn(err)
		os.Exit(status)
	case stageTests:
		exitOn(startNetwork())
		exitOn(startAuthority())
		exitOn(startDNS())
		exitOn(os.Setenv(stageVar, stageNested))
		errNoWorld = nil
	}
	os.Exit(m.Run())
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		os.Exit(exitNoWorld)
	}
}

// enterWorld runs this binary again as process 1 of new namespaces. The PID
// namespace ends every process of the world with it, however the tests end.
func enterWorld() (int, error) {
	fetchModules()
	cmd, err := self(stageInit)
	if err != nil {
		return 0, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if os.Geteuid() != 0 {
		newUserNamespace(cmd.SysProcAttr, 0)
	}
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		return 0, err
	}
	status := shellStatus(cmd.ProcessState.Sys().(syscall.WaitStatus))
	if status == exitNoWorld {
		return 0, errors.New("set-up failed, as printed above")
	}
	return status, nil
}

// runTests starts the last stage and reaps orphans until it ends.
func runTests() (int, error) {
	cmd, err := self(stageTests)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
		if pid == cmd.Process.Pid {
			return shellStatus(status), nil
		}
	}
}

func self(stage string) (*exec.Cmd, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); !belongsToMachine(name) {
			cmd.Env = append(cmd.Env, entry)
		}
	}
	cmd.Env = append(append(cmd.Env, trustEnv()...), stageVar+"="+stage)
	return cmd, nil
}

// belongsToMachine reports whether a variable points at a proxy, a socket or a
// trust store that means nothing inside the world.
func belongsToMachine(name string) bool {
	switch name {
	case "TMPDIR", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "RES_OPTIONS", "LOCALDOMAIN", "HOSTALIASES":
		return true
	}
	name = strings.ToUpper(name)
	for _, part := range []string{"_PROXY", "POSTERN_", "_CERT", "_CA_", "_SSL_"} {
		if strings.Contains(name, part) {
			return true
		}
	}
	return false
}

// newUserNamespace makes the child see the caller's uid and gid as id.
func newUserNamespace(attr *syscall.SysProcAttr, id int) {
	attr.Cloneflags |= unix.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}}
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// needWorld guards every entry point, so that nothing here ever acts on the
// real machine.
func needWorld(t testing.TB) {
	t.Helper()
	if errNoWorld != nil {
		lack(t, errNoWorld.Error())
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
}
