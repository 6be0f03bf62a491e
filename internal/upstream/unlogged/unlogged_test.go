package unlogged

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/postern/postern/internal/relay"
)

type failingLog struct{ t *testing.T }

func (l failingLog) Write(p []byte) (int, error) {
	l.t.Errorf("the standard logger got %q", p)
	return len(p), nil
}

// fetch makes one request of origin, and waits until the transport has closed the
// connection, so that it has read all that it will. It returns the body or "failed".
func fetch(t *testing.T, version int, method string, origin func(*net.TCPConn)) string {
	defer log.SetOutput(log.Writer())
	log.SetOutput(failingLog{t})
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if conn, err := l.AcceptTCP(); err == nil {
			defer conn.Close()
			origin(conn)
			_ = conn.CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	defer func() { <-closed }()

	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		switch {
		case err != nil:
			return nil, err
		case version == 2:
			return NewHTTP2(conn, 1<<20), nil
		}
		return NewHTTP1(conn.(relay.Stream), 1<<20), nil
	}}
	transport.Protocols.SetHTTP1(version == 1)
	transport.Protocols.SetUnencryptedHTTP2(version == 2)
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if conn, ok := info.Conn.(*HTTP1); ok {
			conn.Begin(method)
		}
	}})
	r, _ := http.NewRequestWithContext(ctx, method, "http://"+l.Addr().String(), nil)
	resp, err := transport.RoundTrip(r)
	if err != nil {
		return "failed"
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "failed"
	}
	return string(body)
}

func TestSurplusBytesAreNotLogged(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	long := strings.Repeat("x", 100000)
	for _, c := range []struct{ method, answer, body string }{
		{"GET", ok + "Content-Length: 2\r\n\r\nhi", "hi"},
		{"GET", ok + "Content-Length: 100000\r\n\r\n" + long, long},
		{"GET", ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi"},
		{"GET", ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n", "hi"},
		{"GET", "HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 204 None\r\n\r\n", ""},
		{"HEAD", ok + "Content-Length: 6\r\n\r\n", ""},
		{"GET", ok + "\r\nto the end ", "to the end secret\r\n\r\n"},
		{"GET", ok + "Content-Length: 99\r\n\r\n", "failed"},
		{"GET", "nonsense", "failed"},
	} {
		got := fetch(t, 1, c.method, func(conn *net.TCPConn) {
			_, _ = http.ReadRequest(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, c.answer+"secret\r\n\r\n")
		})
		if got != c.body {
			t.Errorf("%.80q gives %.80q", c.answer, got)
		}
	}
}

func TestOddFramesAreNotLogged(t *testing.T) {
	for _, c := range []struct{ method, frames, body string }{
		{"GET", "settings unknown priority 200 data end", "hi"},
		{"GET", "settings 103 200 data end data", "hi"},
		{"GET", "settings 200 unasked data end", "hi"},
		{"GET", "settings data", "failed"},
		{"GET", "settings 103 data", "failed"},
		{"GET", "settings bad data", "failed"},
		{"HEAD", "settings 200 data", ""},
		{"GET", "unknown", "failed"},
	} {
		got := fetch(t, 2, c.method, func(conn *net.TCPConn) {
			_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
			framer := http2.NewFramer(conn, conn)
			for f, err := framer.ReadFrame(); err == nil && f.Header().Type != http2.FrameHeaders; {
				f, err = framer.ReadFrame()
			}
			for name := range strings.FieldsSeq(c.frames) {
				_ = writeFrame(framer, name) // the transport may have left
			}
		})
		if got != c.body {
			t.Errorf("%s: %q gives %q", c.method, c.frames, got)
		}
	}
}

// writeFrame takes any name that it does not know for a status.
func writeFrame(framer *http2.Framer, name string) error {
	switch name {
	case "settings":
		return framer.WriteSettings()
	case "unknown":
		return framer.WriteRawFrame(0xc, 0, 0, nil)
	case "priority":
		return framer.WritePriority(1, http2.PriorityParam{})
	case "data":
		return framer.WriteData(1, false, []byte("hi"))
	case "unasked":
		return framer.WriteData(99, false, []byte("no"))
	case "end":
		return framer.WriteData(1, true, nil)
	}
	var block bytes.Buffer
	_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: name}) // to memory
	return framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
}
