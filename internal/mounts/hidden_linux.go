package mounts

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Hidden knows the sockets that [Sockets.Hide] would cover, for a sandbox with
// no mount namespace.
type Hidden struct {
	files                   map[fileID]bool
	daemonDirs, runtimeDirs []string
	keep                    []string
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID { return fileID{uint64(stat.Dev), stat.Ino} } //nolint:unconvert // Dev is narrower on some systems

// Survey finds the host's sockets, and changes nothing.
func (s Sockets) Survey(ctx context.Context) (*Hidden, error) {
	t, err := readTable()
	if err != nil {
		return nil, err
	}
	return unlessStalled(ctx, func() *Hidden {
		h := &Hidden{files: map[fileID]bool{}, daemonDirs: s.daemonDirs(), runtimeDirs: s.runtimeDirs(), keep: resolveAll(s.Keep)}
		for _, path := range s.find(t) {
			var stat unix.Stat_t
			if !h.keeps(path) && unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
				h.files[idOf(&stat)] = true
			}
		}
		for _, path := range h.keep { // it may have been found under another name too
			var stat unix.Stat_t
			if unix.Stat(path, &stat) == nil {
				delete(h.files, idOf(&stat))
			}
		}
		return h
	})
}

// Has reports whether the file open at fd is hidden: one that was found, under
// any name, or a later one in the place of a well-known one.
func (h *Hidden) Has(fd int) bool {
	var stat unix.Stat_t
	path, err := os.Readlink(handle(fd))
	if err != nil || unix.Fstat(fd, &stat) != nil {
		return true
	}
	// The file first: the command may have linked a hidden one to a kept path.
	return h.files[idOf(&stat)] || !h.keeps(path) &&
		(withinAny(path, h.daemonDirs) || slices.Contains(h.runtimeDirs, filepath.Dir(path)) && isWayOut(path))
}

func (h *Hidden) keeps(path string) bool { return withinAny(path, h.keep) }
