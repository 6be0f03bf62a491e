package event

import (
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"
	"time"
)

const (
	// readerStall is how long a reader that takes nothing can hold up a run's start or end.
	readerStall = time.Second
	// readerLimit is how long one that keeps reading can.
	readerLimit = 5 * time.Second
	// fullPause is the wait for room on a descriptor that another process has made non-blocking.
	fullPause = 10 * time.Millisecond
)

// output takes lines to the log or to stderr, and never waits for a reader. An
// ordinary file has none: it is written at once, and so loses nothing. All else
// is written from an outbox.
type output struct {
	outbox  *Outbox // nil for an ordinary file
	stalled bool    // a flush has given up on the reader; only the journal's owner flushes

	mu     sync.Mutex // held for a write
	w      io.Writer
	failed func(error) // called for the first error only
	torn   bool        // w ends in a part of a line
}

func newOutput(w io.Writer, lostLine func(count int) []byte, failed func(error)) *output {
	o := &output{w: w, failed: failed}
	if !isOrdinaryFile(w) {
		o.outbox = NewOutbox(o, lostLine)
	}
	return o
}

func isOrdinaryFile(w io.Writer) bool {
	file, ok := w.(interface{ Stat() (fs.FileInfo, error) })
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (o *output) add(line []byte, c Class) {
	if o.outbox != nil {
		o.outbox.Add(line, c)
	} else {
		_, _ = o.Write(line)
	}
}

// Write never fails, since the next line may get through: a disk is cleared, or
// a FIFO gets a new reader.
func (o *output) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	rest := line
	if o.torn {
		rest = append([]byte("\n"), line...)
	}
	for {
		n, err := o.w.Write(rest)
		if n > 0 {
			o.torn = rest[n-1] != '\n'
		}
		if errors.Is(err, syscall.EAGAIN) && o.outbox != nil {
			rest = rest[max(n, 0):]
			time.Sleep(fullPause)
			continue
		}
		if err != nil && o.failed != nil {
			o.failed(err)
			o.failed = nil
		}
		return len(line), nil
	}
}

// flush gives the reader time for what waits. A slow one then gets the vital lines only.
func (o *output) flush() {
	if o.outbox == nil || o.stalled || o.outbox.Flush(readerStall, readerLimit) {
		return
	}
	o.outbox.Shed()
	o.stalled = !o.outbox.Flush(readerStall/2, readerStall)
}

// unwritten returns how many lines the reader has not been given.
func (o *output) unwritten() int {
	if o.outbox == nil {
		return 0
	}
	return o.outbox.Unwritten()
}

// close flushes, and then begins no further write. One that is stuck is left behind.
func (o *output) close() {
	if o.outbox != nil {
		o.flush()
		o.outbox.Abandon()
	}
}
