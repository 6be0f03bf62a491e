package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Unpacked returns the path of a file of a Debian package that
// .ci/unpack-packages has put in the user's cache. Only that user is sure to
// reach it. A missing package is treated as in [Need].
func Unpacked(t testing.TB, pkg, file string) string {
	t.Helper()
	needWorld(t)
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "postern", "packages", pkg)
	if _, err := os.Stat(dir); err != nil {
		lack(t, "needs Debian's "+pkg+", unpacked and not installed: .ci/unpack-packages "+pkg)
	}
	return filepath.Join(dir, file)
}
