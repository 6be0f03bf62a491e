package files

import (
	"os"
	"path/filepath"
)

// MakeTemp returns the real path of a new directory, even if TMPDIR is of no use.
func MakeTemp() (dir string, err error) {
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		parent, _ = filepath.Abs(parent)
		if parent, err = filepath.EvalSymlinks(parent); err != nil {
			continue
		}
		if dir, err = os.MkdirTemp(parent, "postern-"); err == nil {
			return dir, nil
		}
	}
	return "", err
}
