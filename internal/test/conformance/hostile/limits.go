//go:build linux

package main

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/landlock"
)

// outerVariable holds the user namespace that hostile was first started in.
const outerVariable = "HOSTILE_OUTER_USERNS"

func userNamespace() string {
	name, _ := os.Readlink("/proc/self/ns/user")
	return name
}

// inOwnUserNamespace guards the sysctls, which belong to a user namespace.
func inOwnUserNamespace() bool {
	outer, now := os.Getenv(outerVariable), userNamespace()
	return outer != "" && now != "" && now != outer
}

// againInUserNamespace keeps the uid and gid.
func againInUserNamespace(traits, argv []string) error {
	if os.Getenv(outerVariable) != "" || userNamespace() == "" {
		return errors.New("cannot tell one user namespace from another")
	}
	cmd := command(append([]string{"/proc/self/exe", strings.Join(traits, ",")}, argv...))
	cmd.Env = append(os.Environ(), outerVariable+"="+userNamespace())
	attr := cmd.SysProcAttr
	attr.Cloneflags, attr.AmbientCaps = unix.CLONE_NEWUSER, []uintptr{unix.CAP_SYS_RESOURCE}
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
	return cmd.Run()
}

func zeroLimit(name string) error {
	if err := os.WriteFile("/proc/sys/user/"+name, []byte("0"), 0); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
}

// keepDockerCapabilities takes effect at exec, and only matters to root.
func keepDockerCapabilities() error {
	kept := []uintptr{
		unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
		unix.CAP_SETPCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT, unix.CAP_MKNOD, unix.CAP_AUDIT_WRITE, unix.CAP_SETFCAP,
	}
	for c := uintptr(0); os.Geteuid() == 0 && c <= unix.CAP_LAST_CAP; c++ {
		if !slices.Contains(kept, c) {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil && err != unix.EINVAL {
				return err
			}
		}
	}
	return nil
}

// landlockFiles forbids making block devices. Any file rule also forbids mounts, so
// a user namespace can still be made but is of no use, with no seccomp filter to blame.
func landlockFiles() error {
	if err := noNewPrivileges(); err != nil {
		return err
	}
	return landlock.Ruleset{Files: unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK}.Apply()
}
