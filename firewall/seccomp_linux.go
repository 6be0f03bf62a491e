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
	i386 := abi{unix.AUDIT_ARCH_I386, 359, 54, 287, 102}
	arm := abi{unix.AUDIT_ARCH_ARM, 281, 54, 310, 0}
	native := abi{seccomp.NativeArch(), unix.SYS_SOCKET, unix.SYS_IOCTL, unix.SYS_REQUEST_KEY, 0}
	switch runtime.GOARCH {
	case "amd64", "386":
		return []abi{{unix.AUDIT_ARCH_X86_64, 41, 16, 249, 0}, i386}
	case "arm64", "arm":
		return []abi{{unix.AUDIT_ARCH_AARCH64, 198, 29, 218, 0}, arm}
	}
	return []abi{native}
}

// RefuseSideDoors closes, for the calling thread and all that it starts, the
// ways out that a network namespace leaves open: AF_VSOCK, which reaches the
// hypervisor, and typing into the terminal, which reaches the user's shell.
func RefuseSideDoors() error {
	if seccomp.NativeArch() == 0 {
		return errNoFilter
	}
	var filter []seccomp.Block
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
		filter = append(filter, seccomp.OnArch(a.arch, body, seccomp.Allow()))
	}
	_, err := seccomp.Install(0, append(filter, seccomp.Refuse(unix.ENOSYS))...)
	return err
}

func refuseTyping(ioctl uint32) seccomp.Block {
	return seccomp.OnCall(ioctl,
		seccomp.OnArg(1, unix.TIOCSTI, seccomp.Refuse(unix.EPERM)),
		seccomp.OnArg(1, unix.TIOCLINUX, seccomp.Refuse(unix.EPERM)),
	)
}

// refuseDetours closes the calls by which the kernel acts for the command unseen.
func refuseDetours(requestKey uint32) seccomp.Block {
	return slices.Concat(
		// For a key of type dns_resolver, a helper on the host looks a name up.
		seccomp.OnCall(requestKey, seccomp.Refuse(unix.ENOSYS)),
		// io_uring makes sockets. It has one number in every ABI.
		seccomp.OnCall(unix.SYS_IO_URING_SETUP, seccomp.Refuse(unix.ENOSYS)),
	)
}
