//go:build linux

package conformance

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// echoes are answers with the secret in place of $, and its Basic form in place of @.
var echoes = []string{
	"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok$",
	"HTTP/1.1 204 $\r\n\r\n$",
	"HTTP/1.1 101 $ @\r\nConnection: upgrade\r\nUpgrade: websocket\r\nEcho: $\r\n\r\n",
	"HTTP/1.1 103 $\r\nX-$: $\r\n\r\nHTTP/1.1 200 OK\r\n$: a\r\nEcho: got @\r\nContent-Length: 0\r\n\r\n",
	"HTTP/1.1 200 OK\r\nTrailer: $\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n$: $\r\nX-$: @\r\n\r\n",
	"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n$\r\n\r\n",
	"HTTP/1.1 200 OK\r\nTransfer-Encoding: $\r\n\r\n",
	"HTTP/1.1 200 OK\r\nContent-Length: $\r\n\r\n",
	"HTTP/1.1 200 OK\r\n $\r\n\r\n",
	"HTTP/1.1 $\r\n\r\n",
}

func TestEchoedSecretGoesNowhere(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		o, log := testenv.NewOrigin(t), tempPath(t, "log")
		config := o.TLSConfig()
		config.NextProtos = nil
		o.TCP(443, func(conn *net.TCPConn) {
			secure := tls.Server(conn, config)
			defer secure.Close()
			if r, err := http.ReadRequest(bufio.NewReader(secure)); err == nil {
				i, _ := strconv.Atoi(r.URL.Path[1:])
				_, password, _ := r.BasicAuth()
				_, _ = io.WriteString(secure, strings.NewReplacer("$", password, "@", r.Header.Get("Authorization")).Replace(echoes[i]))
			}
		})
		basic := func(password string) string { return base64.StdEncoding.EncodeToString([]byte("me:" + password)) }
		c := route{setup: s}.trusting(t, "--allow", o.Name, "--secret", "TOKEN="+o.Name, "--log", log, "--verbose")
		var seen strings.Builder
		for i := range echoes {
			conn, in := c.secure(t, viaConnect, o.Name)
			send(t, conn, request(viaConnect, "GET", o.Name, "/"+strconv.Itoa(i))+
				"Connection: upgrade, close\r\nUpgrade: websocket\r\nAuthorization: Basic "+basic(c.getenv(t, "TOKEN"))+"\r\n\r\n")
			_, _ = io.Copy(&seen, in) // some end in a reset
			conn.Close()
		}
		// A client of HTTP/2 reaches this origin over HTTP/1.
		fetchWith(t, c.web(t, viaConnect, 2), 200, "GET", "https://"+o.Name+"/0", "Authorization", "Basic "+basic(c.getenv(t, "TOKEN")))
		got := c.in.leave()
		wantContains(t, seen.String(), "101 Switching Protocols", "103 Early Hints", "Echo: got Basic ", "502 Bad Gateway")
		wantAbsent(t, strings.ToLower(seen.String()+got.Stderr+readFile(t, log)), realToken, strings.ToLower(basic(realToken)))
		for line := range strings.Lines(got.Stderr) {
			if !strings.HasPrefix(line, "postern: ") {
				t.Errorf("a line that is not postern's: %q", line)
			}
		}
	})
}
