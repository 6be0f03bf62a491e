package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/upstream/socks"
)

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatal("still waiting for " + what)
		}
	}
}

func (r *rig) toldOf(err overload) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.events, func(e Event) bool {
		c, ok := e.(Close)
		return ok && c.Error == string(err)
	})
}

func TestClientsFitTheDescriptors(t *testing.T) {
	for descriptors, want := range map[int]int{64: 16, 1024: 256, 20000: 9744, 1 << 20: maxClients} {
		if c := newCapacity(descriptors); c.clients != want || 2*c.clients+c.refusing >= descriptors {
			t.Errorf("%d descriptors: %d clients and %d refusals", descriptors, c.clients, c.refusing)
		}
	}
}

func TestAClientPastTheLimitIsToldSo(t *testing.T) {
	r := newRig(t, Options{}, site, func(s *Server) { s.capacity = newCapacity(64) })
	port := serveTCP(t, echo)
	var open []peer
	for range r.capacity.clients {
		open = append(open, r.connectTo(t, port))
	}
	resp := r.dial(t).ask(t, "CONNECT a.test:1 HTTP/1.1\r\n\r\n")
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(body), "16 connections are open") {
		t.Errorf("got %s: %s", resp.Status, body)
	}
	p := r.dial(t)
	p.say(t, "\x05\x01\x00")
	p.expect(t, "\x05\x00"+string(socksReply(socks.GeneralFailure)))
	if !r.toldOf(r.capacity.full) {
		t.Error("the refusal is not reported")
	}

	open[0].say(t, "\x00")
	open[0].expect(t, "\x00")
	open[0].Close()
	waitUntil(t, "a vacancy", func() bool { return r.Connections() < r.capacity.clients })
	r.connectTo(t, port)
}

func TestUnfinishedOpeningsShareABound(t *testing.T) {
	const room = 100 << 10
	padding := strings.Repeat("x", 60<<10)
	port := serveTCP(t, echo)
	connect := fmt.Sprintf("CONNECT a.test:%d HTTP/1.1\r\n", port)
	for name, unfinished := range map[string]string{
		"connect": connect + "X: " + padding,
		"request": connect + "\r\nGET / HTTP/1.1\r\nX: " + padding,
		"hello":   connect + "\r\n" + string(inRecords([]byte("\x01\x01\x00\x00"+padding), 1<<14)),
		"plain":   "GET http://a.test/ HTTP/1.1\r\nX: " + padding,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{}, site, func(s *Server) { s.capacity.openings.Store(room) })
			for range 3 {
				_, _ = io.WriteString(r.dial(t), unfinished) // it may be reset
			}
			waitUntil(t, "a refusal", func() bool { return r.toldOf(errCrowded) })
			p := r.connectTo(t, port)
			p.say(t, "GET / HTTP/1.0\r\n\r\n")
			p.expect(t, "GET / HTTP/1.0\r\n\r\n")
			r.Close()
			if left := r.capacity.openings.Load(); left != room {
				t.Errorf("%d bytes are not given back", room-left)
			}
		})
	}
}

func TestAnOversizedConnectIsRefused(t *testing.T) {
	r := newRig(t, Options{}, site)
	for _, field := range []string{"X: " + strings.Repeat("x", maxOpening), "Via: " + strings.Repeat("x", maxVia+1)} {
		resp := r.dial(t).ask(t, "CONNECT a.test:1 HTTP/1.1\r\n"+field+"\r\n\r\n")
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), "too large") {
			t.Errorf("%.5s: got %s: %s", field, resp.Status, body)
		}
	}
}

func TestSyntheticNamesAreBounded(t *testing.T) {
	s, err := New(Options{})
	must(t, err)
	defer s.Close()
	given := 0
	for i := range maxSynthetic + 10 {
		if _, ok := s.names.addrFor(fmt.Sprint("h", i, ".test")); ok {
			given++
		}
	}
	if _, known := s.names.addrFor("h0.test"); !known || given != maxSynthetic-2 {
		t.Errorf("%d names have addresses; the first keeps its own: %v", given, known)
	}
}

// Byte by byte, as a client that wants to be costly would send it.
func TestAnOpeningCostsLinearly(t *testing.T) {
	for name, wire := range map[string]func(n int) []byte{
		"fields": func(n int) []byte { return []byte("GET / HTTP/1.1\r\n" + strings.Repeat("X: y\r\n", n/6)) },
		"line":   func(n int) []byte { return []byte("GET /" + strings.Repeat("x", n) + " HTTP/1.1\r\n") },
		"hello":  func(n int) []byte { return inRecords(append([]byte{clientHello, 1, 0, 0}, make([]byte, n/6)...), 1) },
	} {
		cost := func(n int) uint64 {
			wire, least := wire(n), ^uint64(0)
			for range 5 { // other goroutines allocate too
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				if _, err := stated(wire, func() int { return 1 }); !errors.Is(err, io.EOF) {
					t.Fatal(name, err)
				}
				runtime.ReadMemStats(&after)
				least = min(least, after.TotalAlloc-before.TotalAlloc)
			}
			return least
		}
		// Twice the ratio, since slices grow in steps. A square would give 100.
		if small, large := cost(10_000), cost(100_000); large > 20*small {
			t.Errorf("%s: %d bytes allocated, and %d for ten times the size", name, small, large)
		}
	}
}
