// Package placeholder holds the place of a path that does not exist, so that
// something can be mounted on it.
//
// Removing a placeholder would undo the mounts of every run that uses it. So
// each run holds a shared lock, and the last one removes it. It is known by a
// mode that nothing else has: sticky, and writable by its owner alone.
package placeholder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A lock is exclusive only for the moment of a removal.
const (
	lockTries = 200
	lockRetry = 5 * time.Millisecond
)

// Held is locked placeholders, parents first. A file's name is its path.
type Held []*os.File

// Hold makes sure that path exists. What it makes is an empty directory, which
// git does not list.
func (h *Held) Hold(path string) error {
	if path == "/" || slices.ContainsFunc(*h, func(f *os.File) bool { return f.Name() == path }) {
		return nil
	}
	if err := h.Hold(filepath.Dir(path)); err != nil {
		return err
	}
	for range lockTries {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			if err = create(path); err == nil || errors.Is(err, fs.ErrExist) {
				info, err = os.Lstat(path)
			}
		}
		if err != nil || !isPlaceholder(info) {
			return err
		}
		f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW, 0)
		if err == nil && unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil && isAt(f, path) {
			*h = append(*h, f)
			return nil
		}
		f.Close()
		time.Sleep(lockRetry)
	}
	return fmt.Errorf("cannot lock the placeholder %s", path)
}

func isPlaceholder(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeSticky != 0 && info.Mode()&0o022 == 0 && (info.IsDir() || info.Name() == commonDir)
}

func isAt(f *os.File, path string) bool {
	opened, openedErr := f.Stat()
	named, namedErr := os.Lstat(path)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

// commonDir is the one name that git fails on unless it is a file with a path in it.
const commonDir = "commondir"

func create(path string) error {
	if filepath.Base(path) != commonDir {
		return os.Mkdir(path, 0o755|fs.ModeSticky)
	}
	// Whole or not at all, since git may be reading.
	f, err := os.CreateTemp(filepath.Dir(path), ".postern-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name()) //nolint:errcheck // the link stays
	_, err = f.WriteString(".\n")
	if err := errors.Join(err, f.Chmod(0o444|fs.ModeSticky), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}

// Release removes the placeholders that no other run holds. One that has been
// put to use stays, as an ordinary directory.
func (h Held) Release() {
	for _, f := range slices.Backward(h) {
		if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && isAt(f, f.Name()) && os.Remove(f.Name()) != nil {
			_ = f.Chmod(0o755)
		}
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}
}

// RemoveAll removes a directory, even if the command has closed parts of it.
func RemoveAll(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	if root, err := os.OpenRoot(dir); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(path string, e fs.DirEntry, _ error) error {
			if e != nil && e.IsDir() {
				_ = root.Chmod(path, 0o700)
			}
			return nil
		})
	}
	_ = os.RemoveAll(dir)
}
