package service

import (
	"os"
	"sync"

	"github.com/postern/postern/internal/journal"
)

// logFile is a log that can be opened anew between two lines. A nil one does nothing.
type logFile struct {
	path string

	mu   sync.Mutex
	file *os.File
}

func openLog(path string) (*logFile, error) {
	file, err := journal.OpenLog(path)
	if err != nil {
		return nil, err
	}
	return &logFile{path: path, file: file}, nil
}

func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Write(line)
}

// reopen keeps the old file if it cannot open the new.
func (l *logFile) reopen() error {
	if l == nil {
		return nil
	}
	file, err := journal.OpenLog(l.path)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file.Close()
	l.file = file
	return nil
}

func (l *logFile) close() {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.file.Close()
	}
}
