package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/internal/upstream/upload"
)

// webDoor serves plain and inspected HTTP. It is made at the first such request, and ends
// with the server's context.
type webDoor struct {
	server     *Server
	goproxy    *goproxy.ProxyHttpServer
	http       *http.Server
	transport  *http.Transport
	transport2 *http.Transport // for clients that speak HTTP/2
	forwarders map[*upstream.Proxy]*upstream.Forwarder
	quick      quickPool
	arrivals   chan net.Conn
	trusted    destSet // for which some client has accepted the certificate
	onlyHTTP1  destSet // that did not offer HTTP/2
}

type (
	webConnKey  struct{}
	exchangeKey struct{}
)

func (s *Server) newWebDoor() *webDoor {
	d := &webDoor{server: s, arrivals: make(chan net.Conn)}
	d.newTransports()
	d.forwarders = map[*upstream.Proxy]*upstream.Forwarder{}
	for _, p := range s.router.Proxies() {
		d.forwarders[p] = p.NewForwarder(s.ctx, d.transport, s.dialer.toOuter(p), s.dialer.upstreamTimeout)
	}

	// Not NewProxyHttpServer, whose defaults read the proxy variables and skip
	// certificate checks. goproxy never sees a CONNECT, so it never dials.
	quiet := log.New(io.Discard, "", 0)
	d.goproxy = &goproxy.ProxyHttpServer{Tr: d.transport, Logger: quiet, KeepHeader: true, KeepDestinationHeaders: true}
	d.goproxy.OnRequest().DoFunc(func(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		x := exchangeOf(r.Context())
		if err := x.admit(r); err != nil {
			return r, answerFor(err)
		}
		ctx.RoundTripper = x
		return r, nil
	})
	d.goproxy.OnResponse().DoFunc(func(resp *http.Response, ctx *goproxy.ProxyCtx) *http.Response {
		if resp == nil {
			return answerFor(ctx.Error)
		}
		return resp
	})

	d.http = &http.Server{
		Handler:                      d,
		ReadHeaderTimeout:            s.handshakeTimeout,
		IdleTimeout:                  s.idleTimeout,
		MaxHeaderBytes:               maxOpening,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     quiet,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, webConnKey{}, webConnOf(conn))
		},
		// Close is also called while a handler runs; this comes after it.
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				d.noteUnused(webConnOf(conn))
				webConnOf(conn).release()
			}
		},
	}
	s.running.Go(func() {
		_ = d.http.Serve(d) // until Accept fails
		d.quick.close()
		d.transport.CloseIdleConnections()
		d.transport2.CloseIdleConnections()
		for _, f := range d.forwarders {
			f.CloseIdleConnections()
		}
	})
	return d
}

// serve hands c to net/http. captured is zero for a client of the proxy port.
func (d *webDoor) serve(c *client, captured allowlist.Dest) {
	_ = c.conn.SetDeadline(time.Time{})
	d.handOver(&webConn{Stream: c.conn, client: c, captured: captured}, c)
}

func webConnOf(conn net.Conn) *webConn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn().(*sealedConn).web
	}
	return conn.(*webConn)
}

func (d *webDoor) handOver(conn net.Conn, c *client) {
	select {
	case d.arrivals <- conn:
	case <-d.server.ctx.Done():
		c.close()
	}
}

// Accept, Close and Addr make the door the listener of its HTTP server.
func (d *webDoor) Accept() (net.Conn, error) {
	select {
	case conn := <-d.arrivals:
		return conn, nil
	case <-d.server.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (d *webDoor) Close() error   { return nil }
func (d *webDoor) Addr() net.Addr { return &net.TCPAddr{} }

func (d *webDoor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn := r.Context().Value(webConnKey{}).(*webConn)
	if r.ProtoMajor == 2 && !d.server.join() {
		return
	} else if r.ProtoMajor == 2 {
		defer d.server.running.Done() // unlike in HTTP/1, a handler may outlive its connection
	}
	if conn.inspected != "" && !conn.used.Swap(true) {
		d.trusted.add(conn.captured)
	}
	if r.Method != http.MethodConnect {
		conn.busy.Store(true)
		defer conn.busy.Store(false)
		d.exchange(w, r, conn)
		return
	}
	if conn.inspected != "" {
		http.Error(w, "postern: an inspected connection carries no tunnel", http.StatusMethodNotAllowed)
		return
	}
	if err := conn.hijack(w); err == nil {
		d.server.connect(conn.client, r.RequestURI, r.Header.Values("Via"), r.Header.Values("Proxy-Authorization"))
	}
}

// asRequest reports whether p goes to its outer proxy as a proxy request.
func (p *passage) asRequest() bool {
	return p.plain && p.outer != nil && p.outer.Scheme != upstream.SOCKS5
}

// dial opens a connection for the exchange in ctx.
func (d *webDoor) dial(ctx context.Context) (*pooledConn, error) {
	s, p := d.server, exchangeOf(ctx).passage
	conn, err := s.open(s.ctx, p)
	if err != nil {
		return nil, err
	}
	c := &pooledConn{Stream: conn, upload: upload.NewWatch(), server: s, lease: lease{to: p.dest}}
	if err := s.hold(&c.lease, func() { c.lease.at, c.lease.cut = p.dialled(conn), func() { relay.Reset(conn) } }); err != nil {
		relay.Reset(conn)
		return nil, err
	}
	return c, nil
}

// webConn is a client in the hands of net/http.
type webConn struct {
	relay.Stream
	client    *client
	captured  allowlist.Dest
	inspected Via // the door, if the client's TLS ends here

	used    atomic.Bool // a request has come
	spoke   atomic.Bool // bytes have come, in HTTP/1
	framing framingWatch
	busy    atomic.Bool // in a request, so that what is read is no header
	failed  atomic.Bool // a read failed, which a half-close does not do
	spent   atomic.Bool // a request body is unread, so no request can follow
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
		return nil // release lingers first
	}
	return c.Stream.Close()
}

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
