package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func (s Sockets) coverDirs(hidden, keep []string) error {
	// A kept socket stays at its real path, and at the symlink that named it.
	named := slices.Clone(keep)
	for _, path := range s.Keep {
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			named = append(named, filepath.Join(dir, filepath.Base(path)))
		}
	}
	cwd, _ := unix.Getwd()
	coverable := func(dir string) bool {
		return dir != cwd && !slices.ContainsFunc(keep, func(k string) bool { return within(dir, k) })
	}

	for _, dir := range s.daemonDirs() {
		if !coverable(dir) || within(cwd, dir) {
			continue
		}
		var kept []string
		for _, path := range named {
			if name, ok := strings.CutPrefix(path, dir+"/"); ok && !slices.Contains(kept, name) {
				kept = append(kept, name)
			}
		}
		if err := cover(dir, kept); err != nil {
			return err
		}
	}

	for _, dir := range s.runtimeDirs() {
		// What the command writes straight into a covered directory is lost, so
		// an XDG_RUNTIME_DIR that is set to /tmp or the like is left alone.
		isRun := within(dir, "/run") || within(dir, "/var/run")
		if !isRun || !coverable(dir) || !slices.ContainsFunc(hidden, func(h string) bool { return filepath.Dir(h) == dir }) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			continue // the sockets themselves are hidden
		}
		var kept []string
		for _, e := range entries {
			if !slices.Contains(hidden, filepath.Join(dir, e.Name())) {
				kept = append(kept, e.Name())
			}
		}
		if err := cover(dir, kept); err != nil {
			return err
		}
	}
	return nil
}

// cover mounts an empty, writable directory of the same mode over dir, and
// brings the kept entries back into it.
func cover(dir string, kept []string) error {
	err := withHandle(dir, func(old string, stat *unix.Stat_t) error {
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return nil
		}
		if err := unix.Mount("tmpfs", old, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=%o", stat.Mode&0o7777)); err != nil {
			return err
		}
		_ = os.Chown(dir, int(stat.Uid), int(stat.Gid)) // only root has other ids
		for _, name := range kept {
			if err := bringBack(old+"/"+name, filepath.Join(dir, name)); err != nil && !unreachable(err) {
				return err
			}
		}
		return nil
	})
	if unreachable(err) {
		return nil
	}
	return err
}

func bringBack(source, target string) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case info.IsDir():
		err = os.Mkdir(target, 0o755)
	default:
		err = unix.Mknod(target, unix.S_IFREG|0o644, 0)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}
