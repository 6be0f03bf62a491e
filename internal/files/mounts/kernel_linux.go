package mounts

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/files"
)

// ProtectKernel makes the kernel's settings read-only. Root may write them
// without any capability, and some, such as core_pattern, run programs outside.
func ProtectKernel() error {
	t, err := readTable()
	if err != nil {
		return err
	}
	var dirs []string
	for _, m := range t {
		switch {
		case m.FSType == "proc" && m.Root == "/":
			dirs = append(dirs, m.Mountpoint+"/sys", m.Mountpoint+"/sysrq-trigger")
		case m.FSType == "sysfs" || m.FSType == "proc" && files.Within(m.Root, "/sys"):
			dirs = append(dirs, m.Mountpoint)
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if err := readOnly(dir); err != nil && !unreachable(err) {
			return err
		}
	}
	// A working directory there would still be the old, writable one.
	if cwd, err := unix.Getwd(); err == nil && (files.Within(cwd, "/proc") || files.Within(cwd, dirs...)) {
		return os.Chdir(cwd)
	}
	return nil
}

// readOnly makes path and all mounts below it read-only.
func readOnly(path string) error {
	set := func() error {
		return unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if set() == nil { // it is a mount already
		return nil
	}
	if err := mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if set() == nil {
		return nil
	}

	// Before Linux 5.12, one at a time, repeating the flags that are locked.
	t, err := readTable()
	if err != nil {
		return err
	}
	kept := map[string]uintptr{"nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}
	for _, m := range t {
		if !files.Within(m.Mountpoint, path) {
			continue
		}
		flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY)
		for _, option := range strings.Split(m.Options, ",") {
			flags |= kept[option]
		}
		// EINVAL is a mount that another one hides.
		if err := mount("", m.Mountpoint, "", flags, ""); err != nil && !unreachable(err) && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return nil
}
