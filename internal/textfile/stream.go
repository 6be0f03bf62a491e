package textfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// NamesStream reports whether path is a device or an inherited descriptor, as
// /dev/stdin and a shell's <(...) are. It looks at the spelling alone.
func NamesStream(path string) bool {
	return slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, filepath.Dir(path))
}

// StatWithin is [os.Stat] with the deadline of [ReadWithin].
func StatWithin(path string, timeout time.Duration) (fs.FileInfo, error) {
	return Await(timeout, func() (fs.FileInfo, error) { return os.Stat(path) })
}

// Await returns what call does, or ErrStalled. A system call that waits for a
// pipe or a file server cannot be interrupted, so its goroutine ends when it returns.
func Await[T any](timeout time.Duration, call func() (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := call()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-time.After(max(timeout, MinWait)):
		var none T
		return none, ErrStalled
	}
}
