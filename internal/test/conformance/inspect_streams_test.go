//go:build linux

package conformance

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/postern/postern/testenv"
)

// streamingOrigin serves what only works if nothing on the way waits for an end.
func streamingOrigin(t *testing.T) *testenv.Origin {
	return testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		switch r.URL.Path {
		case "/ws":
			if socket, err := websocket.Accept(w, r, nil); err == nil {
				conn := websocket.NetConn(r.Context(), socket, websocket.MessageText)
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}
		case "/events", "/cut":
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = fmt.Fprint(w, "data: 1\n\n")
			_ = control.Flush()
			if r.URL.Path == "/cut" {
				panic(http.ErrAbortHandler)
			}
			<-r.Context().Done()
		case "/echo":
			_ = control.EnableFullDuplex()
			_ = control.Flush()
			for buf := make([]byte, 32<<10); ; {
				n, err := r.Body.Read(buf)
				_, _ = w.Write(buf[:n])
				if control.Flush() != nil || err != nil {
					break
				}
			}
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0"+r.Header.Get("Te"))
		default:
			_, _ = fmt.Fprint(w, r.Proto, " ", r.ContentLength)
		}
	}))
}

func TestStreamsThroughInspection(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o := streamingOrigin(t)
		c, base := r.trusting(t, allow(o.Name+"/*")...), "https://"+o.Name
		for _, d := range tunnelDoors {
			socket, _, err := websocket.Dial(t.Context(), base+"/ws", &websocket.DialOptions{HTTPClient: c.web(t, d, 2)})
			must(t, err)
			conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
			wantEcho(t, conn)
			must(t, conn.Close())
		}
		for version, proto := range map[int]string{1: "HTTP/1.1", 2: "HTTP/2.0"} {
			web := c.web(t, viaTransparent, version)
			if _, body := fetchWith(t, web, 200, "GET", base); body != proto+" 0" {
				t.Errorf("the origin saw the version and length %q, want %s 0", body, proto)
			}
			for _, path := range []string{"/events", "/cut"} {
				response, err := web.Get(base + path)
				if err != nil && path == "/cut" {
					continue // a reset may overtake the header
				}
				must(t, err)
				if path == "/events" {
					wantNext(t, response.Body, "data: 1\n\n")
				} else if _, err := io.ReadAll(response.Body); err == nil {
					t.Errorf("%s: a truncated body seems whole", proto)
				}
				response.Body.Close()
			}
			wantDuplex(t, web, base+"/echo")
			web.CloseIdleConnections() // or it would outlive the command, and the run would wait
		}
		wantClean(t, c.in.leave(), "")
	})
}

// wantDuplex plays a gRPC client: turns, a body larger than any window, and a trailer.
func wantDuplex(t *testing.T, web *http.Client, url string) {
	t.Helper()
	body, up := io.Pipe()
	defer up.Close()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, body)
	must(t, err)
	r.Header.Set("Te", "trailers")
	response, err := web.Do(r)
	must(t, err)
	defer response.Body.Close()
	for _, message := range []string{"one", "two"} {
		send(t, up, message)
		wantNext(t, response.Body, message)
	}
	big := strings.Repeat("0123456", 1<<20)
	go func() {
		_, err := io.WriteString(up, big)
		up.CloseWithError(err)
	}()
	wantNext(t, response.Body, big)
	if rest, err := io.ReadAll(response.Body); len(rest) > 0 || err != nil || response.Trailer.Get("Grpc-Status") != "0trailers" {
		t.Errorf("%s: the stream ended with %d bytes more, %v and the trailers %v", response.Proto, len(rest), err, response.Trailer)
	}
}

// A tunnel would deliver it, though the client waits for no answer.
func TestInspectedRequestOutlivesItsClient(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		bodies, ended := make(chan string, 1), make(chan bool, 1)
		o := testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			bodies <- string(body)
			<-r.Context().Done()
			ended <- true
		}))
		conn, _ := route{setup: s}.trusting(t, allow("POST "+o.Name)...).secure(t, viaConnect, o.Name)
		send(t, conn, request(viaConnect, "POST", o.Name, "/")+"Content-Length: 4\r\n\r\nlast")
		conn.Close()
		wantContains(t, receive(t, bodies, "the request"), "last")
		receive(t, ended, "the origin to learn that the client has left")
	})
}
