package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
)

// A server that refuses an upload closes over the unread body, which resets the
// connection. Its answer and the failure of the next write then come together.
func TestAnswerToAnUnfinishedUploadArrives(t *testing.T) {
	port := serveTCP(t, func(conn *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, conn, 256<<10)
		_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 4\r\n\r\nfull")
	})
	for name, o := range map[string]Options{"origin": {}, "outer proxy": {Upstream: fmt.Sprint("127.0.0.1:", port)}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, o, site)
			for range 50 {
				p := r.dial(t)
				p.say(t, fmt.Sprintf("PUT http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n", port, 1<<30))
				go func() {
					for piece, err := make([]byte, 64<<10), error(nil); err == nil; {
						_, err = p.Write(piece)
					}
				}()
				resp, err := http.ReadResponse(p.in, nil)
				must(t, err)
				body, err := io.ReadAll(resp.Body)
				if resp.StatusCode != http.StatusRequestEntityTooLarge || string(body) != "full" || err != nil {
					t.Fatalf("got %s: %s (%v)", resp.Status, body, err)
				}
				p.Close()
			}
		})
	}
}
