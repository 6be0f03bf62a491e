//go:build linux

package conformance

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/testenv"
)

// readSlowly takes 20 KB/s for longer than postern waits for a dead peer, then
// the rest at once. It returns how much came, or how that ended.
func readSlowly(from io.Reader) string {
	var total int64
	for range 140 {
		n, _ := io.CopyN(io.Discard, from, 2000) // an error comes again below
		total += n
		time.Sleep(100 * time.Millisecond)
	}
	n, err := io.Copy(io.Discard, from)
	return fmt.Sprint(total+n, err)
}

// sendAndClose sends text to a slow peer, or what the buffers take of it to one that is stalled.
func sendAndClose(t *testing.T, conn net.Conn, text string, stalled bool) {
	t.Helper()
	defer conn.Close()
	if stalled {
		must(t, conn.SetDeadline(time.Now().Add(patience/3)))
		_, _ = io.WriteString(conn, text)
		return
	}
	must(t, conn.SetDeadline(time.Now().Add(2*patience)))
	send(t, conn, text)
}

// together runs subtests at once, whatever -parallel says, since they only wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func TestSlowPeerGetsAllThatWasSent(t *testing.T) {
	const size = 3_000_000
	payload, whole := strings.Repeat("\x00", size), fmt.Sprint(size, nil)
	s := setup{"netns", testenv.Ordinary}
	outer := func(t *testing.T) *testenv.Proxy { return testenv.NewProxy(t, testenv.ProxyConfig{}) }
	direct := func(*testing.T) *testenv.Proxy { return nil }

	// upload has the command send a stream, or a request to a port of HTTP, and end.
	upload := func(via func(*testing.T) *testenv.Proxy, port uint16, read func(io.Reader) string, warning string) func(*testing.T) {
		return func(t *testing.T) {
			o, got := testenv.NewOrigin(t), make(chan string, 1)
			config := o.TLSConfig()
			config.NextProtos = nil
			o.TCP(port, func(conn *net.TCPConn) {
				var from io.Reader = conn
				if port == 443 {
					from = tls.Server(conn, config)
				}
				if port != 9000 {
					r, err := http.ReadRequest(bufio.NewReader(from))
					if err != nil {
						return
					}
					from = r.Body
				}
				got <- read(from)
			})
			dest := fmt.Sprint(o.Name, ":", port)
			c := route{s, via(t)}.trusting(t, "--allow", dest, "--secret", "TOKEN="+o.Name)
			var conn net.Conn
			if port == 443 {
				conn, _ = c.secure(t, viaConnect, o.Name)
			} else {
				conn = c.mustOpen(t, viaTransparent, dest)
			}
			if port != 9000 {
				send(t, conn, request(viaTransparent, "PUT", o.Name, "/")+fmt.Sprintf("Content-Length: %d\r\n\r\n", size))
			}
			sendAndClose(t, conn, payload, warning != "")
			result := c.in.leave()
			if warning != "" {
				wantContains(t, result.Stderr, warning)
				return
			}
			wantClean(t, result, "")
			if read := receive(t, got, "the origin"); read != whole {
				t.Errorf("the origin got %s", read)
			}
		}
	}
	// answer has the command answer on a published port, and end.
	answer := func(reads bool) func(*testing.T) {
		return func(t *testing.T) {
			port := newPort()
			in := s.enter(t, "--publish", port)
			l := in.listen(t, "tcp", "127.0.0.1:"+port)
			outside, err := net.Dial("tcp", "127.0.0.1:"+port)
			must(t, err)
			defer outside.Close()
			got := make(chan string, 1)
			if reads {
				go func() { got <- readSlowly(outside) }()
			}
			conn, err := l.Accept()
			must(t, err)
			sendAndClose(t, conn, payload, !reads)
			if !reads {
				wantContains(t, in.leave().Stderr, "published ports was not delivered")
				return
			}
			wantClean(t, in.leave(), "")
			if read := receive(t, got, "the client"); read != whole {
				t.Errorf("the client got %s", read)
			}
		}
	}
	// On loopback the kernel's buffer is so large that no write succeeds for a minute.
	loopback := func(t *testing.T) {
		l, got := listen(t, "tcp", "127.0.0.1:"+newPort()), make(chan string, 1)
		go func() {
			if conn, err := l.Accept(); err == nil {
				defer conn.Close()
				got <- readSlowly(conn)
			}
		}()
		in := s.enter(t, allow(l.Addr().String())...)
		conn := in.client(t).mustOpen(t, viaConnect, l.Addr().String())
		sendAndClose(t, conn, payload+payload, false)
		wantClean(t, in.leave(), "")
		if read := receive(t, got, "the origin"); read != fmt.Sprint(2*size, nil) {
			t.Errorf("the origin got %s", read)
		}
	}
	// The origin resets after the command has ended, while a published port still has an answer to deliver.
	lostBesideAnAnswer := func(t *testing.T) {
		ended := make(chan struct{})
		o := testenv.NewOrigin(t).TCP(9000, func(conn *net.TCPConn) {
			<-ended
			time.Sleep(3 * time.Second)
			_ = conn.SetLinger(0)
		})
		port := newPort()
		in := s.enter(t, "--publish", port, "--allow", o.Name+":9000")
		l := in.listen(t, "tcp", "127.0.0.1:"+port)
		outside, err := net.Dial("tcp", "127.0.0.1:"+port)
		must(t, err)
		defer outside.Close()
		conn, err := l.Accept()
		must(t, err)
		sendAndClose(t, conn, payload, true)
		sendAndClose(t, in.client(t).mustOpen(t, viaConnect, o.Name+":9000"), payload, true)
		close(ended)
		wantContains(t, in.leave().Stderr, "what the command sent was not delivered")
	}
	stalled := func(port uint16) func(*testing.T) {
		return func(t *testing.T) {
			upload(direct, port, func(io.Reader) string {
				<-t.Context().Done()
				return ""
			}, "was not delivered: gave up on 1 ")(t)
		}
	}
	together(t, map[string]func(*testing.T){
		"tunnel":                  upload(direct, 9000, readSlowly, ""),
		"http":                    upload(direct, 80, readSlowly, ""),
		"inspected":               upload(direct, 443, readSlowly, ""),
		"tunnel, outer":           upload(outer, 9000, readSlowly, ""),
		"inspected, outer":        upload(outer, 443, readSlowly, ""),
		"loopback":                loopback,
		"published":               answer(true),
		"tunnel, stalled":         stalled(9000),
		"http, stalled":           stalled(80),
		"inspected, stalled":      stalled(443),
		"published, stalled":      answer(false),
		"reset, beside an answer": lostBesideAnAnswer,
	})
}
