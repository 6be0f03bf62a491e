package mounts

import (
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/postern/postern/internal/files"
)

// table is the mounts of this namespace, including those that others hide.
type table []*mountinfo.Info

func readTable() (table, error) { return mountinfo.GetMounts(trimDeleted) }

// trimDeleted takes off the mark that the kernel gives the root of a bind mount
// whose source has been removed. It filters nothing out.
func trimDeleted(m *mountinfo.Info) (skip, stop bool) {
	m.Root = strings.TrimSuffix(m.Root, "//deleted")
	return false, false
}

func sameDevice(a, b *mountinfo.Info) bool { return a.Major == b.Major && a.Minor == b.Minor }

// aliases returns every path at which the file at path, which holds no symlink,
// may be seen through a mount of its file system.
func (t table) aliases(path string) []string {
	paths := []string{path}
	for _, holder := range t {
		// Any mount above path may be the visible one, so each is tried. Callers
		// check what is really at each path that results.
		if !files.Within(path, holder.Mountpoint) {
			continue
		}
		inFS := filepath.Join(holder.Root, strings.TrimPrefix(path, holder.Mountpoint))
		for _, other := range t {
			if sameDevice(other, holder) && files.Within(inFS, other.Root) {
				paths = append(paths, filepath.Join(other.Mountpoint, strings.TrimPrefix(inFS, other.Root)))
			}
		}
	}
	return paths
}
