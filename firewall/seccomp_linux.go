package firewall

import (
	"errors"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/seccomp"
)

var errNoFilter = errors.New("no system-call filter is known for " + runtime.GOARCH)

// abi holds the numbers of the calls that a namespace does not contain.
type abi struct {
	arch                                  uint32
	socket, ioctl, requestKey, socketcall uint32 // socketcall is 0 where there is none
}

// abis returns the native ABI and the 32-bit one that its kernel may also run.
func abis() []abi {
	var (
		amd64 = abi{arch: unix.AUDIT_ARCH_X86_64, socket: 41, ioctl: 16, requestKey: 249}
		i386  = abi{arch: unix.AUDIT_ARCH_I386, socket: 359, ioctl: 54, requestKey: 287, socketcall: 102}
		arm64 = abi{arch: unix.AUDIT_ARCH_AARCH64, socket: 198, ioctl: 29, requestKey: 218}
		arm   = abi{arch: unix.AUDIT_ARCH_ARM, socket: 281, ioctl: 54, requestKey: 310}
	)
	switch runtime.GOARCH {
	case "amd64", "386":
		return []abi{amd64, i386}
	case "arm64", "arm":
		return []abi{arm64, arm}
	}
	return []abi{{arch: seccomp.NativeArch(), socket: unix.SYS_SOCKET, ioctl: unix.SYS_IOCTL, requestKey: unix.SYS_REQUEST_KEY}}
}

// RefuseSideDoors closes, for the calling thread and all that it starts, the
// ways out that a network namespace leaves open: AF_VSOCK, which reaches the
// hypervisor, and typing into the terminal, which reaches the user's shell.
func RefuseSideDoors() error {
	if seccomp.NativeArch() == 0 {
		return errNoFilter
	}
	_, err := seccomp.Install(0, sideDoorFilter())
	return err
}

func sideDoorFilter() (filter seccomp.Block) {
	for _, a := range abis() {
		body := slices.Concat(
			seccomp.OnX32(seccomp.Refuse(unix.ENOSYS)),
			seccomp.OnCall(a.socket, seccomp.OnArg(0, unix.AF_VSOCK, seccomp.Refuse(unix.EAFNOSUPPORT))),
			refuseTyping(a.ioctl),
			refuseDetours(a.requestKey),
		)
		if a.socketcall != 0 {
			// Its arguments are in memory, where a filter cannot read the family.
			const sysSocket = 1
			body = append(body, seccomp.OnCall(a.socketcall, seccomp.OnArg(0, sysSocket, seccomp.Refuse(unix.ENOSYS)))...)
		}
		filter = append(filter, seccomp.OnArch(a.arch, body, seccomp.Allow())...)
	}
	return append(filter, seccomp.Refuse(unix.ENOSYS)...)
}

// refuseTyping closes the ioctls that put input into a terminal.
func refuseTyping(ioctl uint32) seccomp.Block {
	return seccomp.OnCall(ioctl,
		seccomp.OnArg(1, unix.TIOCSTI, seccomp.Refuse(unix.EPERM)),
		seccomp.OnArg(1, unix.TIOCLINUX, seccomp.Refuse(unix.EPERM)),
	)
}

// refuseDetours closes the calls by which the kernel would use the network for
// the command without any filter seeing it.
func refuseDetours(requestKey uint32) seccomp.Block {
	return slices.Concat(
		// For a key of type dns_resolver, a helper on the host looks a name up.
		seccomp.OnCall(requestKey, seccomp.Refuse(unix.ENOSYS)),
		// io_uring makes sockets. It has one number in every ABI.
		seccomp.OnCall(unix.SYS_IO_URING_SETUP, seccomp.Refuse(unix.ENOSYS)),
	)
}
