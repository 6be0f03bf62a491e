//go:build !linux

package child

import "os"

// RemoveLater returns the function that removes dir. If postern is killed, dir stays.
func RemoveLater(dir string) (remove func(), err error) {
	return func() { _ = os.RemoveAll(dir) }, nil
}
