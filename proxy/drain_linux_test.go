package proxy

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/relay/backlog"
)

// sendAndLeave sends more than an origin's buffer takes, and less than the proxy's.
func (r *rig) sendAndLeave(t *testing.T, port int) {
	p := r.connectTo(t, port)
	p.say(t, strings.Repeat("\x00", 512<<10))
	p.Close()
}

func TestDrainReportsAnOriginThatTakesNothing(t *testing.T) {
	r := newRig(t, Options{}, site, func(s *Server) { s.drainStall = brief })
	r.sendAndLeave(t, serveTCP(t, func(*net.TCPConn) { <-t.Context().Done() }))
	if n := r.Drain(t.Context()); n != 1 {
		t.Errorf("%d undelivered", n)
	}
}

func TestDrainReportsAnOriginThatResets(t *testing.T) {
	r := newRig(t, Options{}, site)
	r.sendAndLeave(t, serveTCP(t, func(*net.TCPConn) { time.Sleep(drainQuiet) }))
	if n := r.Drain(t.Context()); n != 1 {
		t.Errorf("%d undelivered", n)
	}
}

func TestResetAfterACleanEndIsNotPassedOn(t *testing.T) {
	gone, clean := make(chan struct{}), make(chan bool, 1)
	r := newRig(t, Options{}, site)
	p := r.connectTo(t, serveTCP(t, func(conn *net.TCPConn) {
		<-gone
		n, err := io.Copy(io.Discard, conn)
		clean <- n == 512<<10 && err == nil
	}))
	p.say(t, strings.Repeat("\x00", 512<<10))
	must(t, p.CloseWrite())
	backlog.Await(t.Context(), p.TCPConn, patience)
	time.Sleep(brief)
	relay.Reset(p.TCPConn)
	close(gone)
	if !receive(t, clean) {
		t.Error("the origin did not get all, and a clean end")
	}
}

func TestShutdownWaitsForASlowClient(t *testing.T) {
	const size = 512 << 10
	r := newRig(t, Options{}, site)
	p := r.connectTo(t, serveTCP(t, func(conn *net.TCPConn) { _, _ = conn.Write(make([]byte, size)) }))
	must(t, p.CloseWrite())
	time.Sleep(brief)
	if r.Connections() != 1 {
		t.Error("the connection counts as over while its answer is queued")
	}
	if n, err := io.Copy(io.Discard, p.in); n != size || err != nil {
		t.Errorf("got %d bytes, %v", n, err)
	}
	r.Shutdown(t.Context())
}
