//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// killAt traces the threads of argv and not its children, which therefore see
// what they would after any SIGKILL. It returns when no descendant is left, and
// prints "killed" or "survived" last.
func killAt(n int, argv []string) error {
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true}})
	if err != nil {
		return err
	}
	outcome := "survived"
	for started := false; ; started = true {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-1, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			fmt.Println(outcome)
			return nil
		case err != nil || !status.Stopped():
			continue
		case !started:
			if err := unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL); err != nil {
				return err
			}
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP|0x80 && entersSetUpCall(thread) {
			if n--; n == 0 && unix.Kill(pid, unix.SIGKILL) == nil {
				outcome = "killed"
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0 // the tracing's own
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // it may be dead
	}
}

// entersSetUpCall picks the calls that make something or talk to the init process.
func entersSetUpCall(thread int) bool {
	var info struct { // the start of struct ptrace_syscall_info
		op     uint8
		_      [23]byte
		number uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.op != unix.PTRACE_SYSCALL_INFO_ENTRY {
		return false
	}
	switch info.number {
	case unix.SYS_SOCKETPAIR, unix.SYS_BIND, unix.SYS_SENDMSG, unix.SYS_RECVMSG, unix.SYS_ACCEPT4, unix.SYS_PIPE2,
		unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_WAITID:
		return true
	}
	return false
}
