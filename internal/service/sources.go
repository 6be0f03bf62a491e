package service

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// readsOnce reports whether a second reading of path could wait for ever or
// find nothing. A descriptor counts whatever it leads to, since on macOS opening
// it again keeps the offset.
func readsOnce(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || path == os.DevNull {
		return false
	}
	return !info.Mode().IsRegular() || slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, filepath.Dir(path))
}

func errReadsOnce(path string) error {
	return fmt.Errorf("%q is a pipe or a stream, which can be read only once; to reload, name a regular file", path)
}
func checkRereadable(paths []string) error {
	if i := slices.IndexFunc(paths, readsOnce); i >= 0 {
		return errReadsOnce(paths[i])
	}
	return nil
}
