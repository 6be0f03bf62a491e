package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/relay"
)

func denying(t testing.TB, deny string) *allowlist.List {
	t.Helper()
	parse := func(texts string) (rules []allowlist.Rule) {
		for text := range strings.FieldsSeq(texts) {
			rule, err := allowlist.ParseRule(text)
			must(t, err)
			rules = append(rules, rule)
		}
		return rules
	}
	return allowlist.New(allowlist.Options{Allow: parse(site + " b.test:*"), Deny: parse(deny)})
}

// wantCloses waits for n close events that mention text, and for no lease to be left.
func (r *rig) wantCloses(t testing.TB, n int, text string) {
	t.Helper()
	for limit := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		found := 0
		r.mu.Lock()
		for _, e := range r.events {
			if c, ok := e.(Close); ok && strings.Contains(c.Error, text) {
				found++
			}
		}
		events := fmt.Sprint(r.events)
		r.mu.Unlock()
		r.leases.mu.Lock()
		open := len(r.leases.open)
		r.leases.mu.Unlock()
		if found == n && open == 0 {
			return
		}
		if time.Now().After(limit) {
			t.Fatalf("%d leases and %d closes with %q, want 0 and %d: %s", open, found, text, n, events)
		}
	}
}

// endsInReset reads to the end.
func endsInReset(r io.Reader) bool {
	_, err := io.Copy(io.Discard, r)
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestSetPolicyResetsWhatItRefuses(t *testing.T) {
	const (
		connect   = "CONNECT a.test:%d HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
		get       = "GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\n"
		streaming = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
		switched  = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n"
	)
	for _, c := range []struct{ name, request, answer, denies string }{
		{"tunnel", connect, "", "a.test 127.0.0.1 b.test"},
		{"unanswered request", get + "\r\n", "", "a.test 127.0.0.1"},
		{"streaming response", get + "\r\n", streaming, "a.test 127.0.0.1"},
		{"upgrade", get + "Connection: Upgrade\r\nUpgrade: x\r\n\r\n", switched, "a.test 127.0.0.1"},
	} {
		for deny := range strings.FieldsSeq(c.denies) {
			t.Run(c.name+"/"+deny, func(t *testing.T) {
				arrived, ended := make(chan bool, 1), make(chan bool, 1)
				port := serveTCP(t, func(conn *net.TCPConn) {
					_, err := http.ReadRequest(bufio.NewReader(conn))
					_, _ = io.WriteString(conn, c.answer)
					arrived <- err == nil
					ended <- endsInReset(conn)
				})
				r := newRig(t, Options{}, site+" b.test:*")
				p := r.dial(t)
				p.say(t, fmt.Sprintf(c.request, port))
				receive(t, arrived)
				if c.answer != "" {
					p.expect(t, "HTTP/1.1 ")
				}
				r.SetPolicy(denying(t, deny))
				if client, origin := endsInReset(p), receive(t, ended); !client || !origin {
					t.Errorf("reset: client %v, origin %v", client, origin)
				}
				r.wantCloses(t, 1, fmt.Sprintf("new policy, which blocks %s:%d (deny rule %[1]s)", deny, port))
			})
		}
	}
}

func TestSetPolicyLeavesWhatItAllows(t *testing.T) {
	r := newRig(t, Options{}, site)
	p := r.connectTo(t, serveTCP(t, echo))
	r.SetPolicy(denying(t, "b.test 127.0.0.2"))
	p.say(t, "\x00ping")
	p.expect(t, "\x00ping")
	p.Close()
	r.wantCloses(t, 0, "new policy")
}

func TestSetPolicyEmptiesThePool(t *testing.T) {
	ended := make(chan bool, 1)
	port := serveTCP(t, func(conn *net.TCPConn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
		ended <- endsInReset(conn)
	})
	r := newRig(t, Options{}, site)
	r.dial(t).ask(t, fmt.Sprintf("GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\n\r\n", port))
	r.SetPolicy(denying(t, "127.0.0.1"))
	if !receive(t, ended) {
		t.Error("the pooled connection was not reset")
	}
}

func TestSetPolicyDuringTheLookup(t *testing.T) {
	for _, request := range []string{"CONNECT a.test:%d HTTP/1.1\r\n\r\n", "GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\n\r\n"} {
		origin, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback4.AsSlice()})
		must(t, err)
		defer origin.Close()
		next := denying(t, "127.0.0.1")
		r := newRig(t, Options{}, site, func(s *Server) {
			s.dialer.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
				s.SetPolicy(next)
				return []netip.Addr{loopback4}, nil
			}
		})
		if resp := r.dial(t).ask(t, fmt.Sprintf(request, addrPort(origin.Addr()).Port())); resp.StatusCode != http.StatusForbidden {
			t.Errorf("%q: %s", request, resp.Status)
		}
		r.wantCloses(t, 1, "new policy")
		if relay.HasPending(origin) {
			t.Error("the origin was dialled")
		}
	}
}

// Whatever step a client has reached, it must not be left open.
func TestSetPolicyRacesWithAdmission(t *testing.T) {
	port := serveTCP(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	r := newRig(t, Options{}, site)
	for round := range 40 {
		r.SetPolicy(denying(t, ""))
		var clients sync.WaitGroup
		for i := range 8 {
			p := r.dial(t)
			p.say(t, fmt.Sprintf([]string{
				"CONNECT a.test:%d HTTP/1.1\r\n\r\n",
				"GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n",
			}[i%2], port))
			clients.Go(func() {
				defer p.Close()
				if _, err := io.Copy(io.Discard, p); errors.Is(err, os.ErrDeadlineExceeded) {
					t.Error("a connection outlived the policy")
				}
			})
		}
		r.SetPolicy(denying(t, []string{"a.test", "127.0.0.1"}[round%2]))
		if clients.Wait(); t.Failed() {
			return
		}
	}
}
