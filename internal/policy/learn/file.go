package learn

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/textfile"
)

// maxLinks ends a loop of symbolic links, where Linux would.
const maxLinks = 40

// A File is a list as it was before the command ran. The command may be able to
// write it, so nothing that is read afterwards becomes part of the list.
type File struct {
	Rules []allowlist.Rule

	path string      // as the user gave it
	dir  *os.Root    // held open, so that a new link cannot lead the write elsewhere
	name string      // in dir, with links followed
	info fs.FileInfo // nil for a new file
	data []byte
}

// Open reads the list at path, if there is one, and checks that it can be
// replaced. It changes nothing. The caller must call [File.Close].
func Open(path string, timeout time.Duration) (*File, error) {
	f := &File{path: path}
	err := f.open(timeout)
	if err != nil {
		err = f.failed(err)
	} else {
		f.Rules, err = config.ParseList(path, f.data)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) open(timeout time.Duration) error {
	switch info, err := os.Stat(f.path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	default:
		// A rename would replace even a file that its owner made read-only.
		writable, err := os.OpenFile(f.path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		writable.Close()
		f.info = info
		f.data, err = textfile.ReadWithin(f.path, textfile.MaxPolicy, timeout)
		if err != nil {
			return err
		}
	}
	dir, name, err := resolve(f.path)
	if err != nil {
		return err
	}
	f.dir, err = os.OpenRoot(dir)
	if err != nil {
		return err
	}
	f.name = name
	trial, err := f.writeTemporary(nil)
	if err != nil {
		return err
	}
	return f.dir.Remove(trial)
}

// resolve follows links, even to a file that does not exist yet.
func resolve(path string) (dir, name string, err error) {
	for range maxLinks {
		// Split, unlike Dir and Join, leaves a ".." that follows a link alone.
		dir, name = filepath.Split(path)
		target, err := os.Readlink(path)
		if err != nil {
			return dir + ".", name, nil
		}
		path = target
		if !filepath.IsAbs(target) {
			path = dir + target
		}
	}
	return "", "", errors.New("too many symbolic links")
}

// Close releases the file's directory.
func (f *File) Close() {
	if f.dir != nil {
		f.dir.Close()
	}
}

// Edited reports whether the file has changed since [Open].
func (f *File) Edited() bool {
	now, err := f.dir.Lstat(f.name)
	switch {
	case err != nil || f.info == nil:
		return (err == nil) != (f.info != nil)
	case now.Mode() != f.info.Mode() || now.Size() != int64(len(f.data)):
		return true
	}
	data, err := f.dir.ReadFile(f.name)
	return err != nil || !bytes.Equal(data, f.data)
}

// Save writes what [Open] read and then the lesson, atomically. It leaves the
// file alone if that is what it holds.
func (f *File) Save(lesson Lesson) error {
	old, _ := textfile.Decode(f.data) // Open has parsed it
	lines := lesson.lines(old)
	switch {
	case f.info == nil:
		lines = append([]string{"# Written by postern learn. Review it, then enforce it with --allow-file."}, lines...)
	case len(lines) > 0 && strings.TrimSpace(old) != "":
		lines = append([]string{"", "# Added by postern learn."}, lines...)
	}
	if len(lines) > 0 || f.Edited() {
		if err := f.replace(textfile.AppendLines(f.data, lines)); err != nil {
			return f.failed(err)
		}
	}
	written, err := f.dir.Lstat(f.name)
	if err != nil {
		return f.failed(err)
	}
	if named, err := os.Stat(f.path); err != nil || !os.SameFile(named, written) {
		return f.failed(errors.New("a link or directory on the way to it was replaced during the run; do not trust what it holds"))
	}
	return nil
}

func (f *File) replace(data []byte) error {
	temporary, err := f.writeTemporary(data)
	if err != nil {
		return err
	}
	if err = f.dir.Rename(temporary, f.name); err != nil {
		_ = f.dir.Remove(temporary)
	}
	return err
}

// writeTemporary returns the name of a new file with data, and the list's mode and owner.
func (f *File) writeTemporary(data []byte) (string, error) {
	name := ".postern-" + rand.Text()
	mode := fs.FileMode(0o666)
	if f.info != nil {
		mode = f.info.Mode().Perm()
	}
	out, err := f.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return "", err
	}
	if f.info != nil {
		// Only root may give a file away, and some file systems have no modes.
		copyOwner(out, f.info)
		_ = out.Chmod(f.info.Mode())
	}
	if len(data) > 0 {
		if _, err = out.Write(data); err == nil {
			err = out.Sync()
		}
	}
	if closeErr := out.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		_ = f.dir.Remove(name)
	}
	return name, err
}

func (f *File) failed(err error) error {
	// A PathError would name the temporary file.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot write the list %q: %w", f.path, err)
}
