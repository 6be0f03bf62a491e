// Package terminal keeps job control working through postern.
//
// By default the command stays in postern's process group, where the terminal
// and the shell treat both alike. But inside a PID namespace that group has no
// number, so an interactive shell could not give the terminal back to it. A
// command that has the terminal to itself therefore gets a group of its own, and
// postern mirrors its stops.
package terminal

import (
	"errors"
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"
)

// Role is the command's place among process groups.
type Role int

const (
	// Shared leaves the command in postern's group.
	Shared Role = iota
	// Leader has it lead a new foreground group, as postern leads its own.
	Leader
	// Member puts it in a new foreground group led by the init process, which
	// relays that group's signals to postern's, since a script is waiting there.
	Member
)

// Terminal is this process's controlling terminal. A nil one is no terminal.
type Terminal struct {
	fd   int
	role Role
}

// Open returns nil if the process has no terminal.
func Open(stdin, stdout, stderr *os.File) *Terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	t := &Terminal{fd: fd}
	// The other end of a pipe may be in this group, and want the terminal too.
	if _, err := foreground(int(stdin.Fd())); err == nil && t.InForeground() && !isPipe(stdout) && !isPipe(stderr) {
		t.role = Member
		if unix.Getpgrp() == os.Getpid() {
			t.role = Leader
		}
	}
	return t
}

func isPipe(f *os.File) bool {
	info, err := f.Stat()
	return err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

func foreground(fd int) (int, error) {
	group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(group), err
}

// Role returns the place that the command should take.
func (t *Terminal) Role() Role {
	if t == nil {
		return Shared
	}
	return t.role
}

// InForeground reports whether this process's group has the terminal.
func (t *Terminal) InForeground() bool {
	if t == nil {
		return false
	}
	group, err := foreground(t.fd)
	return err == nil && group == unix.Getpgrp()
}

// Yield lets this process go on writing messages while the command has the
// terminal. Call it after the last fork, since children would inherit the ignored SIGTTOU.
func (t *Terminal) Yield() {
	if t.Role() != Shared {
		signal.Ignore(unix.SIGTTOU)
	}
}

// MirrorStop stops this process's group as the command was stopped, and returns
// when it is continued.
func (t *Terminal) MirrorStop(sig unix.Signal) {
	if (sig == unix.SIGTTIN || sig == unix.SIGTTOU) && t.InForeground() {
		return // "fg" on a running job moves the terminal and sends no signal
	}
	if sig != unix.SIGTTIN {
		sig = unix.SIGTSTP // unlike SIGSTOP, it has no effect where no shell could undo it
	}
	// The signal to the group may go to another thread and take effect after this
	// function has returned, so this thread gets one too. That cannot stop the
	// process twice, since SIGCONT discards a pending stop.
	withBlocked(sig, func() {
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
		_ = unix.Kill(0, sig)
	})
}

// Close takes the terminal back if it was left with a group that has ended.
func (t *Terminal) Close() {
	if t == nil {
		return
	}
	if group, err := foreground(t.fd); err == nil && group > 0 && errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
		_ = Give(t.fd, unix.Getpgrp()) // it may have hung up
	}
	unix.Close(t.fd)
}

// Give makes group the foreground of the terminal fd, from the background too.
func Give(fd, group int) (err error) {
	withBlocked(unix.SIGTTOU, func() { err = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, group) })
	return err
}

// withBlocked calls f with sig blocked on the calling thread.
func withBlocked(sig unix.Signal, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var set, old unix.Sigset_t
	set.Val[0] = 1 << (sig - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &set, &old)
	f()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
}
