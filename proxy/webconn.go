package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/relay"
)

// webConn is a client in the hands of net/http.
type webConn struct {
	relay.Stream
	client    *client
	from      caller
	dest      allowlist.Dest // of the whole connection; zero at the HTTP door, where each request names its own
	inspected bool           // the client's TLS ends here

	used    atomic.Bool // a request has come
	spoke   atomic.Bool // bytes have come, in HTTP/1
	framing framingWatch
	busy    atomic.Bool // in a request, so that what is read is no header
	failed  atomic.Bool // a read failed, which a half-close does not do
	spent   atomic.Bool // a request body is unread, so no request can follow
}

// webConnOf returns the webConn that net/http knows as conn.
func webConnOf(conn net.Conn) *webConn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn().(*sealedConn).web
	}
	return conn.(*webConn)
}

func (c *webConn) Read(p []byte) (int, error) {
	if c.spent.Load() {
		return 0, io.EOF
	}
	read := c.client.readHeader
	if c.busy.Load() {
		read = c.client.Read
	}
	n, err := read(p)
	if n > 0 && c.client.server.authority != nil {
		c.spoke.Store(true)
		c.framing.scan(p[:n])
	}
	if err != nil && !errors.Is(err, io.EOF) && !isTimeout(err) {
		c.failed.Store(true)
	}
	return n, err
}

func (c *webConn) Close() error {
	if c.spent.Load() {
		return nil // release closes it, after the client has had time to read the answer
	}
	return c.Stream.Close()
}

// release ends the client, once net/http has done with it.
func (c *webConn) release() {
	if c.spent.Load() {
		c.client.closeWith(nil)
	}
	c.client.close()
}

// hijack takes the client back from net/http, with the bytes read ahead.
func (c *webConn) hijack(w http.ResponseWriter) error {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	ahead := make([]byte, buffered.Reader.Buffered())
	_, _ = io.ReadFull(buffered, ahead) // from memory
	c.client.unread = append(ahead, c.client.unread...)
	return nil
}

func (c *webConn) Write(p []byte) (int, error) { return relay.Write(c.Stream, p) }
