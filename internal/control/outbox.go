package control

import (
	"io"
	"sync"
)

// class says what may become of a line when its reader is slow.
type class int

const (
	droppable class = iota // an event
	vital                  // a reply, or the exit event
)

// entry is a line, or a count of events that were dropped in its place.
type entry struct {
	line  []byte
	class class
	lost  int
}

// outbox holds the lines for one reader, so that adding one never blocks.
type outbox struct {
	done chan struct{} // closed when drain has returned

	mu      sync.Mutex
	changed sync.Cond
	queue   []entry
	size    [2]int // bytes queued, by class
	closed  bool
}

func newOutbox() *outbox {
	o := &outbox{done: make(chan struct{})}
	o.changed.L = &o.mu
	return o
}

func (o *outbox) add(line []byte, c class) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed:
	case c == droppable && o.size[c] >= maxBacklog:
		o.lose(1)
	default:
		o.queue = append(o.queue, entry{line: line, class: c})
		o.size[c] += len(line)
	}
	o.changed.Broadcast()
}

func (o *outbox) lose(count int) {
	if n := len(o.queue); n > 0 && o.queue[n-1].lost > 0 {
		o.queue[n-1].lost += count
	} else {
		o.queue = append(o.queue, entry{lost: count})
	}
}

// awaitRoom holds back a client that sends requests and reads no replies.
func (o *outbox) awaitRoom() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.size[vital] >= maxBacklog && !o.closed {
		o.changed.Wait()
	}
}

// shed drops the queued events, so that a slow reader gets to the vital lines.
func (o *outbox) shed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	queue := o.queue
	o.queue, o.size[droppable] = nil, 0
	for _, e := range queue {
		if e.class == vital {
			o.queue = append(o.queue, e)
		} else {
			o.lose(max(e.lost, 1))
		}
	}
}

// close takes no more lines. Those queued are still written.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}

// drain writes each line on its own, until the outbox is closed and empty or a write fails.
func (o *outbox) drain(w io.Writer, lostLine func(count int) []byte) {
	defer close(o.done)
	defer o.close()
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
	}
}

func (o *outbox) next() (e entry, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queue) == 0 {
		if o.closed {
			return e, false
		}
		o.changed.Wait()
	}
	e, o.queue[0], o.queue = o.queue[0], entry{}, o.queue[1:]
	o.size[e.class] -= len(e.line)
	o.changed.Broadcast()
	return e, true
}
