package files

import (
	"cmp"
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
	missing bool
}

// follow resolves an absolute path, whose end need not exist.
func follow(path string) (r route, err error) {
	r.real, r.last = "/", "/"
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.real, rest[0])
		if rest[0] == ".." && !r.missing {
			r.left = append(r.left, r.real)
		}
		rest = rest[1:]
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			r.real, r.missing = next, true
		case err != nil:
			return r, errors.Unwrap(err)
		case info.Mode()&fs.ModeSymlink == 0:
			r.real, r.last, r.missing = next, next, false
		default:
			target, err := os.Readlink(next)
			if r.links = append(r.links, next); err != nil || len(r.links) > maxSymlinks {
				return r, cmp.Or(err, error(unix.ELOOP))
			}
			if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
				r.real = "/"
			}
		}
	}
	return r, nil
}

// firstMissing returns the entry of r.last at which a missing path leaves what exists.
func (r route) firstMissing() string {
	path := r.real
	for path != "/" && filepath.Dir(path) != r.last {
		path = filepath.Dir(path)
	}
	return path
}
