package sandbox

import (
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/postern/postern/internal/command/sigs"
)

// interruptGrace is how long postern goes on waiting, before or after the
// command, once someone has asked for the end.
const interruptGrace = time.Second

// forwardSignals passes this process's signals to the command, until the run
// ends. Catching them takes a while, which the set-up hides: call the function
// that it returns just before the command starts.
func (r *run) forwardSignals() (commit func()) {
	caught := make(chan os.Signal, 32)
	catching := make(chan struct{})
	var committed atomic.Bool
	r.undo = append(r.undo, func() {
		// Letting them go is slow too, and nobody need wait for it.
		go func() {
			<-catching
			signal.Stop(caught)
			close(caught)
		}()
	})
	// This goroutine ends when the run does, which closes caught.
	go func() {
		signal.Notify(caught, sigs.Forwarded()...)
		close(catching)
		for sig := range caught {
			ends := sig == os.Interrupt || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
			if !committed.Load() {
				if ends {
					sigs.Die(sig.(syscall.Signal)) // as if it had not been caught
				}
				continue
			}
			select {
			case <-r.started:
				if r.chosen.wall.Signal(sig.(syscall.Signal), true) != nil && ends {
					time.AfterFunc(interruptGrace, r.losePatience)
				}
			case <-time.After(interruptGrace): // exec is stalled
				if ends {
					r.losePatience()
				}
			}
		}
	}()
	return func() {
		<-catching
		committed.Store(true)
	}
}
