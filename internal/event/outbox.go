package event

import (
	"io"
	"sync"
	"time"
)

// MaxBacklog bounds the bytes of each [Class] that wait for one slow reader.
const MaxBacklog = 4 << 20

// Class says what may become of a line when its reader is slow.
type Class int

// The classes.
const (
	Droppable Class = iota // lines that a command can cause without end
	Vital                  // replies, warnings, and the start and exit events
)

// entry is a line, or a count of lines that were dropped in its place.
type entry struct {
	line  []byte
	class Class
	lost  int
}

// Outbox holds the lines for one reader, so that adding one never blocks.
type Outbox struct {
	done     chan struct{} // closed when the writing goroutine has ended
	progress chan struct{} // gets a token after each write, if it has room

	mu        sync.Mutex
	changed   sync.Cond
	queue     []entry
	size      [2]int // bytes queued, by class
	unwritten int    // lines that were added and are not written yet, or never will be
	writing   bool
	closed    bool
}

// NewOutbox starts a goroutine that writes each line to w on its own. It ends when
// the outbox is closed and empty, or a write fails. lostLine makes the line that
// stands for dropped ones.
func NewOutbox(w io.Writer, lostLine func(count int) []byte) *Outbox {
	o := &Outbox{done: make(chan struct{}), progress: make(chan struct{}, 1)}
	o.changed.L = &o.mu
	go o.drain(w, lostLine)
	return o
}

// Add queues a line, or drops it if its class allows that and the backlog is full.
func (o *Outbox) Add(line []byte, c Class) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.unwritten++
	if c == Droppable && o.size[c] >= MaxBacklog {
		o.lose(1)
	} else {
		o.queue = append(o.queue, entry{line: line, class: c})
		o.size[c] += len(line)
	}
	o.changed.Broadcast()
}

func (o *Outbox) lose(count int) {
	if n := len(o.queue); n > 0 && o.queue[n-1].lost > 0 {
		o.queue[n-1].lost += count
	} else {
		o.queue = append(o.queue, entry{lost: count})
	}
}

// AwaitRoom holds back a caller that causes vital lines faster than they are read.
func (o *Outbox) AwaitRoom() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.size[Vital] >= MaxBacklog && !o.closed {
		o.changed.Wait()
	}
}

// Flush waits until all is written, and reports whether it is. It gives up when
// the reader has taken nothing for stall, and at limit in any case.
func (o *Outbox) Flush(stall, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for !o.idle() {
		select {
		case <-o.progress:
		case <-o.done:
			return true
		case <-time.After(min(stall, time.Until(deadline))):
			return o.idle()
		}
	}
	return true
}

func (o *Outbox) idle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.queue) == 0 && !o.writing
}

// Unwritten returns how many lines the reader has not been given: dropped or waiting.
func (o *Outbox) Unwritten() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unwritten
}

// Shed drops the droppable lines that wait, so that a slow reader gets to the vital ones.
func (o *Outbox) Shed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	queue := o.queue
	o.queue = nil
	o.size[Droppable] = 0
	for _, e := range queue {
		if e.class == Vital {
			o.queue = append(o.queue, e)
		} else {
			o.lose(max(e.lost, 1))
		}
	}
}

// Close takes no more lines. Those queued are still written.
func (o *Outbox) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}

// Abandon is Close, after which no further write begins.
func (o *Outbox) Abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.queue = nil
	o.changed.Broadcast()
}

// Done is closed when the last write has returned.
func (o *Outbox) Done() <-chan struct{} { return o.done }

func (o *Outbox) drain(w io.Writer, lostLine func(count int) []byte) {
	defer close(o.done)
	defer o.Close()
	for {
		e, ok := o.next()
		if !ok {
			return
		}
		if e.lost > 0 {
			e.line = lostLine(e.lost)
		}
		if _, err := w.Write(e.line); err != nil {
			return
		}
		o.wrote(e)
	}
}

func (o *Outbox) next() (entry, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queue) == 0 {
		if o.closed {
			return entry{}, false
		}
		o.changed.Wait()
	}
	e := o.queue[0]
	o.queue[0] = entry{}
	o.queue = o.queue[1:]
	o.size[e.class] -= len(e.line)
	o.writing = true
	o.changed.Broadcast()
	return e, true
}

func (o *Outbox) wrote(e entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writing = false
	if e.lost == 0 {
		o.unwritten--
	}
	select {
	case o.progress <- struct{}{}:
	default:
	}
}
