package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// engineMounts makes a mount namespace in which a container engine can change
// nothing of the machine's, with the given files in /etc. It shares /tmp and
// /run with the host. The result is the start of a command line that enters it
// and becomes user.
func engineMounts(t testing.TB, user User, etc map[string]string) []string {
	t.Helper()
	nsenter := Need(t, "nsenter")
	var namespace *os.File
	must(t, onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := errors.Join(coverEngineFiles(etc), protectKernel(user)); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	}))
	t.Cleanup(func() { namespace.Close() })
	return []string{
		nsenter, fmt.Sprintf("--mount=/proc/%d/fd/%d", os.Getpid(), namespace.Fd()),
		fmt.Sprintf("--setuid=%d", user), fmt.Sprintf("--setgid=%d", user),
	}
}

// coverEngineFiles hides the settings and the state of the machine's own engines.
func coverEngineFiles(etc map[string]string) error {
	if err := copyEtc(); err != nil {
		return err
	}
	errs := []error{cover("/var/tmp", "1777"), cover("/dev/shm", "1777")}
	for _, dir := range []string{"/var/lib", "/var/cache", "/opt"} {
		errs = append(errs, cover(dir, "755"))
	}
	for name, text := range etc {
		errs = append(errs, replaceFile(filepath.Join("/etc", name), []byte(text)))
	}
	return errors.Join(errs...)
}

// protectKernel makes read-only what no namespace divides: cgroups, and the
// sysctls that are not the network's. The new /sys shows the world's links in
// place of the machine's, and no AppArmor, into which an engine would load a profile.
func protectKernel(user User) error {
	cgroups, err := unifiedCgroups()
	if err != nil {
		return err
	}
	defer unix.Close(cgroups)
	if err := mount("sysfs", "/sys", "sysfs", 0, ""); err != nil {
		return err
	}
	if err := unix.MoveMount(cgroups, "", unix.AT_FDCWD, "/sys/fs/cgroup", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("attaching the cgroups: %w", err)
	}
	if user != Root {
		return nil // who cannot write them, and could not mount a /proc that is partly covered
	}
	for _, dir := range []string{"/sys", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sys/fs"} {
		if err := mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
		if err := unix.MountSetattr(unix.AT_FDCWD, dir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("making %s read-only: %w", dir, err)
		}
	}
	return nil
}

// unifiedCgroups returns a detached copy of the machine's cgroup2 mount, since
// crun refuses a hybrid layout. Mounting it anew would reset the machine's options.
func unifiedCgroups() (int, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
			return unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		}
	}
	return 0, errors.New("a container engine needs cgroup2 mounted at or in /sys/fs/cgroup")
}
