package proxy

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
)

type failingLog struct{ t *testing.T }

func (l failingLog) Write(p []byte) (int, error) {
	l.t.Errorf("the standard logger got %q", p)
	return len(p), nil
}

func TestOuterProxyThatEchoesItsPassword(t *testing.T) {
	const password = `pass"word-8f3a`
	defer log.SetOutput(log.Writer())
	log.SetOutput(failingLog{t})
	for _, answer := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok$",
		"HTTP/1.1 103 Hint\r\nEcho: $\r\n\r\nHTTP/1.1 200 $\r\nEcho: $\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nLate: $\r\n\r\n$",
		"HTTP/1.1 101 $\r\nConnection: upgrade\r\nUpgrade: websocket\r\nEcho: $\r\n\r\n",
		"HTTP/1.1 502 $\r\nX-Squid-Error: $\r\nContent-Length: 0\r\n\r\n",
		"HTTP/1.1 200 OK\r\n$\r\n\r\n",
		"$\r\n\r\n",
	} {
		tokens := make(chan string, 1)
		port := serveTCP(t, func(conn *net.TCPConn) {
			r, err := http.ReadRequest(bufio.NewReader(conn))
			if err != nil {
				return
			}
			login := r.Header.Get("Proxy-Authorization")
			if login == "" {
				_, _ = io.WriteString(conn, "HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\nConnection: close\r\n\r\n")
				return
			}
			tokens <- strings.TrimPrefix(login, "Basic ")
			_, _ = io.WriteString(conn, strings.ReplaceAll(answer, "$", "got "+login+" "+password))
		})
		r := newRig(t, Options{Upstream: fmt.Sprintf("me:%s@127.0.0.1:%d", password, port)}, "a.test")
		p := r.dial(t)
		p.say(t, "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: upgrade, close\r\nUpgrade: websocket\r\n\r\n")
		got, _ := io.ReadAll(p.in)
		r.Close()
		seen := fmt.Sprint(string(got), r.events)
		if len(got) == 0 || strings.Contains(seen, receive(t, tokens)) || strings.Contains(seen, "word-8f3a") {
			t.Errorf("%q gives %s", answer, seen)
		}
	}
}
