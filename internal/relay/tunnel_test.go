package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

const patience = 30 * time.Second

var errForbidden = errors.New("forbidden")

// rig is a running tunnel with its two far ends. As its screen, it refuses first
// bytes that start with '!'.
type rig struct {
	Tunnel
	client, origin *net.TCPConn
	screened       bool
	outcome        chan outcome
}

type outcome struct {
	sent, received int64
	err            error
}

func (r *rig) Open() error    { return nil }
func (r *rig) Watching() bool { return !r.screened }
func (r *rig) Lost()          {}
func (r *rig) ClientDone()    {}

func (r *rig) Pass(p []byte) error {
	r.screened = true
	if p[0] == '!' {
		return errForbidden
	}
	return r.Send(p)
}

func (r *rig) Ended(sent, received int64, err error) {
	r.Client.Close()
	r.outcome <- outcome{sent, received, err}
}

func (r *rig) wait(t *testing.T) outcome {
	t.Helper()
	select {
	case o := <-r.outcome:
		return o
	case <-time.After(patience):
		t.Fatal("the tunnel has not ended")
		return outcome{}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connected(t *testing.T) (near, far *net.TCPConn) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer l.Close()
	far, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { far.Close() })
	must(t, far.SetDeadline(time.Now().Add(patience)))
	near, err = l.AcceptTCP()
	must(t, err)
	return near, far
}

// eachWait runs test on a tunnel that waits in its goroutines, and on one that is parked.
func eachWait(t *testing.T, test func(*testing.T, *rig)) {
	for name, others := range map[string]int32{"alone": 0, "among many": maxUnparked} {
		t.Run(name, func(t *testing.T) {
			openTunnels.Add(others)
			defer openTunnels.Add(-others)
			r := &rig{outcome: make(chan outcome, 1)}
			r.Tunnel = Tunnel{Owner: r, Screen: r, Progress: new(atomic.Int64), Stall: patience}
			r.Client, r.client = connected(t)
			r.Origin, r.origin = connected(t)
			go r.Run(t.Context(), false)
			test(t, r)
		})
	}
}

func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := io.ReadAll(conn); len(got) > 0 || err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %q and %v, want only a reset", got, err)
	}
}

func TestAnswerFollowsAHalfClose(t *testing.T) {
	upload := make([]byte, 3*pipeSize) // enough to be spliced
	_, _ = rand.NewChaCha8([32]byte{}).Read(upload[1:])
	eachWait(t, func(t *testing.T, r *rig) {
		go func() {
			_, _ = r.client.Write(upload)
			_ = r.client.CloseWrite()
		}()
		if got, err := io.ReadAll(r.origin); err != nil || !bytes.Equal(got, upload) {
			t.Fatalf("the origin got %d bytes, %v", len(got), err)
		}
		_, err := io.WriteString(r.origin, "done")
		must(t, err)
		r.origin.Close()
		if got, err := io.ReadAll(r.client); err != nil || string(got) != "done" {
			t.Errorf("the client got %q, %v", got, err)
		}
		if o := r.wait(t); o != (outcome{int64(len(upload)), 4, nil}) || r.Greeting() != 'd' {
			t.Errorf("ended with %+v, after the greeting %q", o, r.Greeting())
		}
	})
}

func TestResetIsPassedOn(t *testing.T) {
	eachWait(t, func(t *testing.T, r *rig) {
		Reset(r.origin)
		wantReset(t, r.client)
		if r.wait(t).err == nil {
			t.Error("the owner was told of a clean end")
		}
	})
}

func TestRefusedBytesNeverReachTheOrigin(t *testing.T) {
	eachWait(t, func(t *testing.T, r *rig) {
		_, err := io.WriteString(r.client, "!secret")
		must(t, err)
		wantReset(t, r.origin)
		wantReset(t, r.client)
		if o := r.wait(t); o.sent != 0 || !errors.Is(o.err, errForbidden) {
			t.Errorf("ended with %+v", o)
		}
	})
}

func TestClosingASocketEndsASilentTunnel(t *testing.T) {
	eachWait(t, func(t *testing.T, r *rig) {
		_, err := io.WriteString(r.client, "x")
		must(t, err)
		_, err = r.origin.Read(make([]byte, 1))
		must(t, err)
		Close(r.Origin)
		wantReset(t, r.client)
		r.wait(t)
	})
}
