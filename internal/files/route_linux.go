package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const maxSymlinks = 40 // as in the kernel

// route is how the kernel gets to a path.
type route struct {
	real    string   // with no symlink
	links   []string // the symlinks on the way
	left    []string // the directories that the way leaves by ..
	last    string   // the last file or directory on the way that exists
	missing bool     // nothing exists at real
}

// follow resolves an absolute path, whose end need not exist.
func follow(path string) (r route, err error) {
	r = route{real: "/", last: "/"}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.real, rest[0])
		if rest[0] == ".." && !r.missing {
			r.left = append(r.left, r.real)
		}
		rest = rest[1:]
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			r.real = next
			r.missing = true
		case err != nil:
			return r, errors.Unwrap(err)
		case info.Mode()&fs.ModeSymlink == 0:
			r.real = next
			r.last = next
			r.missing = false
		default:
			r.links = append(r.links, next)
			target, err := os.Readlink(next)
			if err != nil {
				return r, err
			}
			if len(r.links) > maxSymlinks {
				return r, unix.ELOOP
			}
			rest = append(strings.Split(target, "/"), rest...)
			if filepath.IsAbs(target) {
				r.real = "/"
			}
		}
	}
	return r, nil
}

// firstMissing returns the first part of a missing path that does not exist: a child of r.last.
func (r route) firstMissing() string {
	path := r.real
	for path != "/" && filepath.Dir(path) != r.last {
		path = filepath.Dir(path)
	}
	return path
}
