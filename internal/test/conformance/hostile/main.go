//go:build linux

// Hostile runs a command on a host that refuses things, as other sandboxes do.
//
//	hostile TRAIT[,TRAIT...] PROGRAM [ARG...]
//
// Each trait holds for the command and its descendants only. None is a security
// boundary.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Filters, Landlock and tracing belong to a thread, which must be the one that starts the command.
func init() { runtime.LockOSThread() }

func main() {
	err := run(strings.Split(os.Args[1], ","), os.Args[2:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		leave(exit.Sys().(syscall.WaitStatus))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "hostile:", err)
		os.Exit(1)
	}
}

func leave(status syscall.WaitStatus) {
	if status.Signaled() {
		os.Exit(128 + int(status.Signal()))
	}
	os.Exit(status.ExitStatus())
}

func run(traits, argv []string) error {
	start := func(argv []string) error { return unix.Exec(argv[0], argv, os.Environ()) }
	for i, trait := range traits {
		var err error
		switch name, arg, _ := strings.Cut(trait, "="); name {
		case "zero":
			if !inOwnUserNamespace() {
				return againInUserNamespace(traits[i:], argv)
			}
			err = zeroLimit(arg)
		case "landlocked":
			err = landlockFiles()
		case "docker":
			err = errors.Join(install(0, dockerFilter()), keepDockerCapabilities())
		case "namespaces-unanswered": // by a supervisor
			err = install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, onNamespaces(unix.SECCOMP_RET_USER_NOTIF))
			start = runAsChild // this process holds the listener
		case "namespaces-unresumed": // by a tracer
			err = install(0, onNamespaces(unix.SECCOMP_RET_TRACE))
			start = runTraced
		case "listener-taken":
			err = install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, nil)
			start = runAsChild
		default:
			filter, known := filters[name]
			if !known {
				return fmt.Errorf("unknown trait %q", name)
			}
			err = install(0, filter)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", trait, err)
		}
	}
	return start(argv)
}

func command(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return cmd
}

func runAsChild(argv []string) error { return command(argv).Run() }

// runTraced resumes the command and its descendants from every stop but one
// that the filter asked for.
func runTraced(argv []string) error {
	cmd := command(argv)
	cmd.SysProcAttr.Ptrace = true
	if err := cmd.Start(); err != nil {
		return err
	}
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_EXITKILL |
		unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACEEXEC
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WALL, nil)
		// A tracee may be killed at any moment, so the requests may fail.
		switch sig := status.StopSignal(); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case !status.Stopped():
			if pid == cmd.Process.Pid {
				leave(status)
			}
		case status.TrapCause() == unix.PTRACE_EVENT_SECCOMP:
		case sig == unix.SIGTRAP || sig == unix.SIGSTOP: // tracing's own
			_ = unix.PtraceSetOptions(pid, options)
			_ = unix.PtraceCont(pid, 0)
		default:
			_ = unix.PtraceCont(pid, int(sig))
		}
	}
}
