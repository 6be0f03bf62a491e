package control

import "golang.org/x/sys/unix"

const descriptorDir = "/proc/self/fd"

func isNamedPipe(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type != unix.PIPEFS_MAGIC
}
