package sandbox

import (
	"sync"
	"time"

	"github.com/postern/postern/internal/event"
)

// maxQueuedEvents bounds the memory that a slow OnEvent can cost.
const maxQueuedEvents = 1 << 16

// Event is a line of the log, with the fields of its Kind set.
type Event struct {
	// Kind is "start", "decision", "close", "policy" or "exit"; or "lost", if
	// OnEvent fell so far behind that Lost events were dropped. More may be added.
	Kind string
	Time time.Time

	Mode Mode // start

	// Of a decision or a close. Host comes from the command: escape it for display.
	Host string
	Port uint16 // 0 for a lookup

	Decision     string // "allow", "deny" or "audit"
	Via          string // "http", "connect", "socks5", "transparent" or "dns"
	UDP          bool
	Method, Path string // of a request to an inspected host
	Rule         string // that decided
	Reason       string
	Needs        string // an allow rule that would reverse a denial

	// Of a close.
	Sent, Received int64
	Duration       time.Duration
	Error          string

	ExitCode int // exit
	Lost     int // lost
}

func publicEvent(r event.Record) Event {
	out := Event{Kind: r.Event.Kind(), Time: r.Time}
	switch e := r.Event.(type) {
	case event.Start:
		out.Mode = Mode(e.Mode)
	case event.Decision:
		out.Host, out.Port, out.Decision, out.Via, out.UDP = e.Host, e.Port, string(e.Verdict), string(e.Via), e.UDP
		out.Rule, out.Reason, out.Needs, out.Method, out.Path = e.Rule, e.Reason, e.Needs, e.Method, e.Path
	case event.Close:
		out.Host, out.Port, out.Sent, out.Received = e.Host, e.Port, e.Sent, e.Received
		out.Duration, out.Error = time.Duration(e.Millis)*time.Millisecond, e.Error
	case event.Exit:
		out.ExitCode = e.Status
	}
	return out
}

// eventQueue calls OnEvent from a goroutine of its own, so that the callback may
// block, or call back into the Cmd, without holding up a connection.
type eventQueue struct {
	deliver func(Event)
	running sync.WaitGroup

	mu     sync.Mutex
	queued []Event
	busy   bool
}

func (q *eventQueue) add(r event.Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch n := len(q.queued); {
	case n < maxQueuedEvents || r.Class() == event.Vital:
		q.queued = append(q.queued, publicEvent(r))
	case q.queued[n-1].Lost > 0:
		q.queued[n-1].Lost++
	default:
		q.queued = append(q.queued, Event{Kind: "lost", Time: time.Now(), Lost: 1})
	}
	if !q.busy {
		q.busy = true
		q.running.Go(q.drain)
	}
}

func (q *eventQueue) drain() {
	for {
		q.mu.Lock()
		batch := q.queued
		q.queued, q.busy = nil, len(batch) > 0
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, e := range batch {
			q.deliver(e)
		}
	}
}
