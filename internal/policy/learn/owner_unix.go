//go:build unix

package learn

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives f the owner and group of from, as far as the caller may.
func copyOwner(f *os.File, from fs.FileInfo) {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok && f.Chown(int(stat.Uid), int(stat.Gid)) != nil {
		_ = f.Chown(-1, int(stat.Gid))
	}
}
