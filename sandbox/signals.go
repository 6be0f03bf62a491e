package sandbox

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/postern/postern/internal/sigs"
)

// interruptGrace is how long postern goes on waiting, before or after the
// command, once someone has asked for the end.
const interruptGrace = time.Second

// forwardSignals passes this process's signals to the command, until the run ends.
func (r *run) forwardSignals(started <-chan struct{}) {
	caught := make(chan os.Signal, 32)
	signal.Notify(caught, sigs.Forwarded()...)
	r.undo = append(r.undo, func() {
		signal.Stop(caught)
		close(caught)
	})
	go func() {
		for sig := range caught {
			ends := sig == os.Interrupt || sig == syscall.SIGTERM || sig == syscall.SIGHUP
			select {
			case <-started:
				if r.wall.signal(sig.(syscall.Signal), true) != nil && ends {
					time.AfterFunc(interruptGrace, r.losePatience)
				}
			case <-time.After(interruptGrace): // exec is stalled
				if ends {
					r.losePatience()
				}
			}
		}
	}()
}
