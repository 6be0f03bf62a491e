package mounts

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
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
		case m.fstype == "proc" && m.root == "/":
			dirs = append(dirs, m.point+"/sys", m.point+"/sysrq-trigger")
		case m.fstype == "sysfs" || m.fstype == "proc" && within(m.root, "/sys"):
			dirs = append(dirs, m.point)
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		if err := readOnly(dir); err != nil && !unreachable(err) {
			return err
		}
	}
	// A working directory there would still be the old, writable one.
	if cwd, err := unix.Getwd(); err == nil && (within(cwd, "/proc") || withinAny(cwd, dirs)) {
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
		if !within(m.point, path) {
			continue
		}
		flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_RDONLY)
		for _, option := range m.options {
			flags |= kept[option]
		}
		// EINVAL is a mount that another one hides.
		if err := mount("", m.point, "", flags, ""); err != nil && !unreachable(err) && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return nil
}
