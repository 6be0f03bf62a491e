package proxy

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

// Not parallel, since the limit is the whole process's.
func TestNoConnectionKeepsTheStandbyDescriptor(t *testing.T) {
	r := newRig(t, Options{}, site)
	origin, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer origin.Close()
	conn, err := net.Dial("tcp", origin.Addr().String())
	must(t, err)
	defer conn.Close()

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	shedWithNoneFree := func() bool {
		must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
		return r.shed(conn)
	}
	if shedWithNoneFree() {
		t.Fatal("a connection was reset though the standby is held")
	}
	if !r.standby.lend() || !shedWithNoneFree() {
		t.Fatal("a connection kept the place of the standby")
	}
	if _, err := conn.Write([]byte{0}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a write to the connection: %v", err)
	}
	if !r.standby.lend() {
		t.Error("the standby was not taken back")
	}
}
