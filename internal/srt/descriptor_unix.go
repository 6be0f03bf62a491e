//go:build unix

package srt

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func checkReadable(f *os.File) error {
	flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	if err == nil && flags&unix.O_ACCMODE == unix.O_WRONLY {
		return errors.New("it is open for writing only")
	}
	return err
}

// hasInput reports whether a read would return at once.
func hasInput(f *os.File) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
