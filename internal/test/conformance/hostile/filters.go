//go:build linux

package main

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/seccomp"
)

func fail(errno unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(errno) }

// filters are the traits that are a seccomp filter and nothing more.
var filters = map[string]seccomp.Block{
	"namespaces-eperm":        onNamespaces(fail(unix.EPERM)),
	"namespaces-enosys":       onNamespaces(fail(unix.ENOSYS)),
	"namespaces-kill-process": onNamespaces(unix.SECCOMP_RET_KILL_PROCESS),
	"namespaces-kill-thread":  onNamespaces(unix.SECCOMP_RET_KILL_THREAD),
	"namespaces-trap":         onNamespaces(unix.SECCOMP_RET_TRAP),

	"filters-eperm":        onFilters(fail(unix.EPERM)),
	"filters-kill-process": onFilters(unix.SECCOMP_RET_KILL_PROCESS),
	"filters-kill-thread":  onFilters(unix.SECCOMP_RET_KILL_THREAD),

	"mounts-eperm": onCalls(fail(unix.EPERM), mountCalls...),

	"landlock-enosys":       onCalls(fail(unix.ENOSYS), landlockCalls...),
	"landlock-kill-process": onCalls(unix.SECCOMP_RET_KILL_PROCESS, landlockCalls...),

	"no-ipv6": seccomp.OnCall(unix.SYS_SOCKET, seccomp.OnArg(0, unix.AF_INET6, seccomp.Refuse(unix.EAFNOSUPPORT))),
	// What a kernel without nfnetlink answers.
	"no-nftables": seccomp.OnCall(unix.SYS_SOCKET,
		seccomp.OnArg(0, unix.AF_NETLINK, seccomp.OnArg(2, unix.NETLINK_NETFILTER, seccomp.Refuse(unix.EPROTONOSUPPORT)))),
}

var (
	landlockCalls = []uint32{unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE, unix.SYS_LANDLOCK_RESTRICT_SELF}
	mountCalls    = []uint32{
		unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
		unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
	}
)

func onCalls(action uint32, calls ...uint32) (filter seccomp.Block) {
	for _, call := range calls {
		filter = append(filter, seccomp.OnCall(call, seccomp.Return(action))...)
	}
	return filter
}

func onNamespaces(action uint32) seccomp.Block {
	const flags = unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	return slices.Concat(
		onCalls(fail(unix.ENOSYS), unix.SYS_CLONE3), // its flags are out of a filter's sight, and callers fall back
		onCalls(action, unix.SYS_UNSHARE, unix.SYS_SETNS),
		seccomp.OnCall(unix.SYS_CLONE, seccomp.OnArgBits(0, flags, seccomp.Return(action))),
	)
}

func onFilters(action uint32) seccomp.Block {
	return slices.Concat(
		onCalls(action, unix.SYS_SECCOMP),
		seccomp.OnCall(unix.SYS_PRCTL, seccomp.OnArg(0, unix.PR_SET_SECCOMP, seccomp.Return(action))),
	)
}

// dockerFilter refuses what a sandbox might want, and Docker's default profile
// withholds from a container with the default capabilities.
func dockerFilter() seccomp.Block {
	return slices.Concat(
		onNamespaces(fail(unix.EPERM)),
		onCalls(fail(unix.EPERM), mountCalls...),
		onCalls(fail(unix.EPERM),
			unix.SYS_PIDFD_GETFD, unix.SYS_KCMP, unix.SYS_PROCESS_MADVISE, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT, unix.SYS_SYSLOG,
			unix.SYS_SETHOSTNAME, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER),
		seccomp.OnCall(unix.SYS_SOCKET, seccomp.OnArg(0, unix.AF_VSOCK, seccomp.Refuse(unix.EPERM))),
	)
}

// install sets no_new_privs only if it must, as container engines leave it unset.
func install(flags uintptr, filter seccomp.Block) error {
	_, err := seccomp.Install(flags, filter, seccomp.Allow())
	if errors.Is(err, unix.EACCES) {
		if err = noNewPrivileges(); err == nil {
			_, err = seccomp.Install(flags, filter, seccomp.Allow())
		}
	}
	return err
}

func noNewPrivileges() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }
