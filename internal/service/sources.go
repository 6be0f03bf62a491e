package service

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/postern/postern/internal/textfile"
)

var errReadsOnce = errors.New("is a pipe or a stream, which can be read only once; to reload, name a regular file")

// checkRereadable returns errReadsOnce if a second reading of a path could wait
// for ever or find nothing. A descriptor counts whatever it leads to, since on
// macOS opening it again keeps the offset.
func checkRereadable(timeout time.Duration, paths ...string) error {
	for _, path := range paths {
		switch info, err := textfile.StatWithin(path, timeout); {
		case errors.Is(err, textfile.ErrStalled):
			return fmt.Errorf("cannot read %q: %w", path, err)
		case err != nil || info.IsDir() || path == os.DevNull:
			// Reading it says what is wrong, if anything is.
		case !info.Mode().IsRegular() || textfile.NamesStream(path):
			return fmt.Errorf("%q %w", path, errReadsOnce)
		}
	}
	return nil
}
