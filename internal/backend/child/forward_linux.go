package child

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/command/sigs"
)

const (
	// barrier is a real-time signal. Both the kernel and Go deliver pending
	// signals lowest first, so when it arrives, those sent before it have.
	barrier = unix.Signal(60)
	// sameSending is how far apart postern and this process may notice one signal.
	sameSending = 2 * time.Second
)

// forwarder tells a signal sent to postern alone from one sent to its whole
// process group, as by Ctrl-C, which the command has got already. This process
// is the witness: only in the second case did it get the signal too.
type forwarder struct {
	incoming chan os.Signal
	idle     chan chan struct{} // each is closed when no signal is on its way
	seen     map[unix.Signal][]time.Time
	waiting  []func() // for the barrier
}

// catchSignals starts to catch signals, which takes a while, and returns a
// function that waits for that.
func catchSignals() func() *forwarder {
	ready := make(chan *forwarder, 1)
	go func() {
		f := &forwarder{incoming: make(chan os.Signal, 256), idle: make(chan chan struct{}), seen: map[unix.Signal][]time.Time{}}
		signal.Notify(f.incoming, append(sigs.Forwarded(), barrier)...)
		ready <- f
	}()
	return func() *forwarder { return <-ready }
}

// forget drops the signals that came before the command could have got them.
func (f *forwarder) forget() {
	for len(f.incoming) > 0 {
		<-f.incoming
	}
}

// receive notes a signal, and reports whether it came from outside.
func (f *forwarder) receive(sig unix.Signal) bool {
	if sig != barrier {
		f.seen[sig] = append(f.recent(sig), time.Now())
		return true
	}
	for _, do := range f.waiting {
		do()
	}
	f.waiting = nil
	return false
}

// settle calls do once the signals sent so far have been received.
func (f *forwarder) settle(do func()) {
	if unix.Kill(os.Getpid(), barrier) != nil {
		do()
		return
	}
	f.waiting = append(f.waiting, do)
}

// consume reports whether this process got sig too.
func (f *forwarder) consume(sig unix.Signal) bool {
	recent := f.recent(sig)
	if len(recent) > 0 {
		f.seen[sig] = recent[1:]
	}
	return len(recent) > 0
}

func (f *forwarder) recent(sig unix.Signal) []time.Time {
	times := f.seen[sig]
	for len(times) > 0 && time.Since(times[0]) > sameSending {
		times = times[1:]
	}
	return times
}
