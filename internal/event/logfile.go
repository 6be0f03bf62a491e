package event

import (
	"fmt"
	"os"
	"syscall"
)

// OpenLog opens a log for appending. The kernel keeps each write to it whole,
// so several runs may share the file. A FIFO with no reader fails at once.
func OpenLog(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	if endsMidLine(f) {
		_, _ = f.WriteString("\n") // the first event fails too, and is reported
	}
	return f, nil
}

// endsMidLine spots what a full disk has left of an earlier run's line, which
// would spoil the next. A file that grows meanwhile is only being written to.
func endsMidLine(log *os.File) bool {
	before, err := log.Stat()
	if err != nil || !before.Mode().IsRegular() || before.Size() == 0 {
		return false
	}
	reader, err := os.OpenFile(log.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer reader.Close()
	var last [1]byte
	if _, err := reader.ReadAt(last[:], before.Size()-1); err != nil || last[0] == '\n' {
		return false
	}
	after, err := reader.Stat()
	return err == nil && os.SameFile(before, after) && after.Size() == before.Size()
}
