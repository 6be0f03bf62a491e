//go:build linux

package conformance

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/postern/postern/testenv"
)

// eachHTTPDoor runs test on every door to an allowed origin that serves handler.
func eachHTTPDoor(t *testing.T, s setup, handler http.HandlerFunc, test func(t *testing.T, c client, d door, host string)) {
	o := testenv.NewOrigin(t).HTTP(handler)
	c := s.enter(t, allow(o.Name)...).client(t)
	eachDoor(t, allDoors, func(t *testing.T, d door) { test(t, c, d, o.Name) })
}

// eachTunnel runs test on every tunnel door to an allowed port that serves handler.
func eachTunnel(t *testing.T, s setup, handler func(*net.TCPConn), test func(t *testing.T, c client, d door, dest string)) {
	dest := testenv.NewOrigin(t).TCP(7000, handler).Name + ":7000"
	c := s.enter(t, allow(dest)...).client(t)
	eachDoor(t, tunnelDoors, func(t *testing.T, d door) { test(t, c, d, dest) })
}

// The origin sends a piece only when the client has the one before, so any
// buffering stalls the test.
func TestPiecesArriveAtOnce(t *testing.T) {
	const piece, pieces = "data: {}\n\n", 3
	each(t, func(t *testing.T, s setup) {
		arrived := make(chan struct{}, pieces)
		eachHTTPDoor(t, s, func(w http.ResponseWriter, r *http.Request) {
			for name, values := range r.URL.Query() {
				w.Header()[name] = values
			}
			for range pieces - 1 {
				_, _ = io.WriteString(w, piece)
				w.(http.Flusher).Flush()
				select {
				case <-arrived:
				case <-r.Context().Done():
					return
				}
			}
			_, _ = io.WriteString(w, piece)
		}, func(t *testing.T, c client, d door, host string) {
			for _, url := range urls(d, host) {
				for _, header := range []string{
					"Content-Type=text/event-stream",
					"Content-Type=application/x-ndjson",
					fmt.Sprint("Content-Length=", pieces*len(piece)),
				} {
					response, err := c.http(d).Get(url + "?" + header)
					must(t, err)
					for range pieces - 1 {
						wantNext(t, response.Body, piece)
						arrived <- struct{}{}
					}
					wantNext(t, response.Body, piece)
					response.Body.Close()
				}
			}
		})
	})
}

func TestUpgradeAndFirstFrameInOneWrite(t *testing.T) {
	const frame = "\x81\x05first"
	each(t, func(t *testing.T, s setup) {
		eachHTTPDoor(t, s, func(w http.ResponseWriter, r *http.Request) {
			conn, buffered, err := w.(http.Hijacker).Hijack()
			if err != nil {
				return
			}
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n%s", r.Header.Get("Upgrade"), frame)
			_, _ = io.Copy(conn, buffered)
		}, func(t *testing.T, c client, d door, host string) {
			for _, protocol := range []string{"websocket", "SPDY/3.1"} {
				conn := c.mustOpen(t, d, host+":80")
				send(t, conn, request(d, "GET", host, "/")+"Connection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
				wantStatus(t, bufio.NewReader(oneByte{conn}), http.StatusSwitchingProtocols)
				wantNext(t, conn, frame)
				wantEcho(t, conn)
			}
		})
	})
}

// wantStatus reads the next response and returns its body.
func wantStatus(t *testing.T, from *bufio.Reader, status int) string {
	t.Helper()
	response, err := http.ReadResponse(from, nil)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("want status %d, got %s, %q, %v", status, response.Status, body, err)
	}
	return string(body)
}

func TestWebSocket(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		c := s.enter(t, allow(o.Name)...).client(t)
		eachDoor(t, allDoors, func(t *testing.T, d door) {
			for _, url := range urls(d, o.Name) {
				socket, _, err := websocket.Dial(t.Context(), url+"ws", &websocket.DialOptions{HTTPClient: c.http(d)})
				must(t, err)
				wantEcho(t, websocket.NetConn(t.Context(), socket, websocket.MessageText))
				must(t, socket.CloseNow())
			}
		})
	})
}

func TestBytesRightBehindTheRequestForATunnel(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		eachTunnel(t, s, nil, func(t *testing.T, c client, d door, dest string) {
			for _, early := range []string{"\x00early", "\x00" + strings.Repeat("long", 4<<10)} {
				conn := c.mustOpen(t, d, dest, []byte(early)...)
				wantNext(t, conn, early)
				wantEcho(t, conn)
			}
		})
	})
}

func TestClientHalfCloses(t *testing.T) {
	answer := make([]byte, 1<<20)
	_, _ = rand.Read(answer)
	each(t, func(t *testing.T, s setup) {
		eachTunnel(t, s, func(conn *net.TCPConn) {
			question, _ := io.ReadAll(conn)
			_, _ = conn.Write(append(question, answer...))
		}, func(t *testing.T, c client, d door, dest string) {
			// "GE" could still become an HTTP request when the stream ends.
			for _, question := range []string{"", "GE", "\x00question"} {
				conn := c.mustOpen(t, d, dest, []byte(question)...)
				must(t, conn.CloseWrite())
				if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, append([]byte(question), answer...)) {
					t.Errorf("after %q: got %d bytes, %v", question, len(got), err)
				}
			}
		})
	})
}

func TestServerHalfClosesManyTunnels(t *testing.T) {
	const (
		tunnels = 500
		pooled  = 16 // descriptors that postern may keep for reuse, such as pipes
	)
	each(t, func(t *testing.T, s setup) {
		received := make(chan string, tunnels)
		dest := testenv.NewOrigin(t).TCP(7000, func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "goodbye")
			_ = conn.CloseWrite()
			last, _ := io.ReadAll(conn)
			received <- string(last)
		}).Name + ":7000"
		in := s.enter(t, allow(dest)...)
		c := in.client(t)
		descriptors := func() int {
			entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", in.cmd.Process.Pid))
			if errors.Is(err, os.ErrPermission) {
				testenv.NeedRoot(t)
			}
			must(t, err)
			return len(entries)
		}
		baseline := descriptors()

		for i := range tunnels {
			conn := c.mustOpen(t, tunnelDoors[i%len(tunnelDoors)], dest)
			if got, err := io.ReadAll(conn); err != nil || string(got) != "goodbye" {
				t.Fatalf("tunnel %d: got %q, %v", i, got, err)
			}
			send(t, conn, "last word")
			conn.Close()
			if got := receive(t, received, "the origin to read to the end"); got != "last word" {
				t.Fatalf("tunnel %d: after its half-close the origin got %q", i, got)
			}
		}
		eventually(t, func() error {
			if now := descriptors(); now > baseline+pooled {
				return fmt.Errorf("postern holds %d descriptors, %d before", now, baseline)
			}
			return nil
		})
	})
}

func TestExpectContinue(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		eachHTTPDoor(t, s, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/refuse" {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
				return
			}
			body, _ := io.ReadAll(r.Body) // the first read sends 100 Continue
			_, _ = w.Write(body)
		}, func(t *testing.T, c client, d door, host string) {
			start := func(path string) (net.Conn, *bufio.Reader) {
				conn := c.mustOpen(t, d, host+":80")
				send(t, conn, request(d, "PUT", host, path)+"Expect: 100-continue\r\nContent-Length: 6\r\n\r\n")
				return conn, bufio.NewReader(conn)
			}
			conn, replies := start("/accept")
			wantStatus(t, replies, http.StatusContinue)
			send(t, conn, "upload")
			if body := wantStatus(t, replies, http.StatusOK); body != "upload" {
				t.Errorf("the origin got %q", body)
			}
			_, replies = start("/refuse")
			wantStatus(t, replies, http.StatusRequestEntityTooLarge)
		})
	})
}

func TestOriginDiesInsideAChunkedBody(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		eachHTTPDoor(t, s, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "the first half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}, func(t *testing.T, c client, d door, host string) {
			if body, err := c.get(d, "http://"+host); !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("want a broken body, got %q, %v", body, err)
			}
		})
	})
}

func TestOriginResetsATunnel(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		eachTunnel(t, s, func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "the first half")
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.SetLinger(0)
		}, func(t *testing.T, c client, d door, dest string) {
			conn := c.mustOpen(t, d, dest)
			wantNext(t, conn, "the first half")
			send(t, conn, "\x00")
			wantReset(t, conn, nil)
		})
	})
}

func TestMessagesPassUnchanged(t *testing.T) {
	const target = "/a;v=1/b%2Fc//d/../e?x=1;y=%2f&x=%zz"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	send(t, zipper, "compressed")
	must(t, zipper.Close())

	each(t, func(t *testing.T, s setup) {
		eachHTTPDoor(t, s, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Got", fmt.Sprintf("%s %v %s %v", r.RequestURI, r.Header, body, r.Trailer))
			w.Header().Set("Content-Encoding", "gzip")
			w.Header()["Content-Type"] = nil
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header().Set("Trailer", "Checksum")
			_, _ = w.Write(zipped.Bytes())
			w.Header().Set("Checksum", "down")
		}, func(t *testing.T, c client, d door, host string) {
			conn := c.mustOpen(t, d, host+":80")
			send(t, conn, request(d, "POST", host, target)+"Repeated: 1\r\nRepeated: 2\r\n"+
				"Transfer-Encoding: chunked\r\nTrailer: Checksum\r\n\r\n4\r\nbody\r\n0\r\nChecksum: up\r\n\r\n")
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			must(t, err)

			if got, want := response.Header.Get("Got"), target+" map[Repeated:[1 2]] body map[Checksum:[up]]"; got != want {
				t.Errorf("the origin got\n%s\nwant\n%s", got, want)
			}
			if !bytes.Equal(body, zipped.Bytes()) || response.Header.Get("Content-Encoding") != "gzip" {
				t.Errorf("body %q with header %v", body, response.Header)
			}
			if !slices.Equal(response.Header["Set-Cookie"], []string{"a=1", "b=2"}) || response.Header["Content-Type"] != nil {
				t.Errorf("header: %v", response.Header)
			}
			if response.Trailer.Get("Checksum") != "down" {
				t.Errorf("trailer: %v", response.Trailer)
			}
		})
	})
}

func TestHeadersForTheProxyStopThere(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) }))
		conn := s.enter(t, allow(o.Name)...).client(t).mustOpen(t, viaHTTP, "")
		send(t, conn, request(viaHTTP, "GET", o.Name, "/")+
			"Proxy-Authorization: Basic dTpw\r\nProxy-Connection: keep-alive\r\nConnection: Hop\r\nHop: 1\r\nKept: 1\r\n\r\n")
		header := wantStatus(t, bufio.NewReader(conn), http.StatusOK)
		wantContains(t, header, "Kept: 1")
		wantAbsent(t, header, "Proxy-", "Hop")
	})
}
