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

const (
	fileMode = 0o644 | fs.ModeSticky
	dirMode  = 0o755 | fs.ModeSticky
)

// fileContents has the names whose placeholder must be a file, since git or a shell
// fails on a directory there. The contents have the same effect as no file.
var fileContents = map[string]string{
	"commondir": ".\n", "config.worktree": "", ".gitconfig": "",
	".profile": "", ".bashrc": "", ".bash_logout": "",
	// bash reads only the first of these and .profile that exists.
	".bash_profile": "if [ -s ~/.bash_login ]; then . ~/.bash_login; elif [ -r ~/.profile ]; then . ~/.profile; fi\n",
	".bash_login":   "if [ -r ~/.profile ]; then . ~/.profile; fi\n",
}

// Held is locked placeholders, parents first. A file's name is its path.
type Held []*os.File

// Hold makes sure that path and its parents exist, and locks those that are placeholders.
// A new one is an empty directory, which git does not list, unless asFile is set or
// its name is in fileContents. home is a real path, or empty.
func (h *Held) Hold(path, home string, asFile bool) error {
	if path == "/" || slices.ContainsFunc(*h, func(f *os.File) bool { return f.Name() == path }) {
		return nil
	}
	if err := h.Hold(filepath.Dir(path), home, false); err != nil {
		return err
	}
	for range lockTries {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			if err = create(path, home, asFile); err == nil || errors.Is(err, fs.ErrExist) {
				continue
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
	if info.IsDir() {
		return isPlaceholderMode(info.Mode())
	}
	// The mode alone is not enough, since git keeps it when it writes a config.
	return info.Mode() == fileMode && info.Size() == int64(len(fileContents[info.Name()]))
}

func isPlaceholderMode(mode fs.FileMode) bool { return mode&fs.ModeSticky != 0 && mode&0o022 == 0 }

func isAt(f *os.File, path string) bool {
	opened, openedErr := f.Stat()
	named, namedErr := os.Lstat(path)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

func create(path, home string, asFile bool) error {
	name := filepath.Base(path)
	text, known := fileContents[name]
	// Outside the home directory nothing reads the dot files, and git would list them.
	isRead := known && (name[0] != '.' || filepath.Dir(path) == home)
	if asFile || isRead {
		return createFile(path, text)
	}
	return createDir(path)
}

func createDir(path string) error {
	if err := os.Mkdir(path, dirMode); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil // another run has removed it already, and Hold tries again
	}
	defer f.Close()
	return share(f, dirMode)
}

// createFile makes the file appear whole, since git may be reading.
func createFile(path, text string) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".postern-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name()) //nolint:errcheck // the link stays
	_, err = f.WriteString(text)
	if err := errors.Join(err, share(f, fileMode), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}

// share makes a placeholder usable by the owner of its directory, whoever made
// it and with whatever umask. It fails on a file system that does not keep the mode.
func share(f *os.File, mode fs.FileMode) error {
	var parent unix.Stat_t
	if os.Geteuid() == 0 && unix.Stat(filepath.Dir(f.Name()), &parent) == nil {
		_ = f.Chown(int(parent.Uid), int(parent.Gid))
	}
	_ = f.Chmod(mode)
	if info, err := f.Stat(); err != nil || !isPlaceholderMode(info.Mode()) {
		_ = os.Remove(f.Name())
		return fmt.Errorf("%s: the file system cannot mark a placeholder; create the path first", filepath.Dir(f.Name()))
	}
	return nil
}

// Release removes the placeholders that no other run holds. One that has been
// put to use stays, as an ordinary file or directory.
func (h Held) Release() {
	for _, f := range slices.Backward(h) {
		if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && isAt(f, f.Name()) {
			removeUnused(f)
		}
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		f.Close()
	}
}

// removeUnused removes a placeholder, or takes its mark off if it has been put to use.
func removeUnused(f *os.File) {
	info, err := f.Stat()
	if err != nil {
		return
	}
	written := !info.IsDir() && !isPlaceholder(info)
	if written || os.Remove(f.Name()) != nil { // a directory with entries cannot be removed
		_ = f.Chmod(info.Mode() &^ fs.ModeSticky)
	}
}
