package service

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/postern/postern/internal/event"
)

// logFile is a log that can be opened anew, even while a write to a FIFO waits
// for its reader. A nil one does nothing.
type logFile struct {
	path string
	file atomic.Pointer[os.File]
}

func openLog(path string) (*logFile, error) {
	file, err := event.OpenLog(path)
	if err != nil {
		return nil, err
	}
	l := &logFile{path: path}
	l.file.Store(file)
	return l, nil
}

// Stat tells the journal whether writes can wait for a reader.
func (l *logFile) Stat() (fs.FileInfo, error) { return l.file.Load().Stat() }

// Write goes on in the new file if the old one is closed under it.
func (l *logFile) Write(line []byte) (written int, err error) {
	for {
		file := l.file.Load()
		n, err := file.Write(line[written:])
		written += n
		if !errors.Is(err, os.ErrClosed) || l.file.Load() == file {
			return written, err
		}
	}
}

// reopen keeps the old file if it cannot open the new.
func (l *logFile) reopen() error {
	if l == nil {
		return nil
	}
	file, err := event.OpenLog(l.path)
	if err != nil {
		return err
	}
	if isRegular(l.file.Load()) && !isRegular(file) {
		file.Close()
		return errors.New("the log is no longer an ordinary file, which only a restart applies")
	}
	l.file.Swap(file).Close()
	return nil
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (l *logFile) close() {
	if l != nil {
		l.file.Load().Close()
	}
}
