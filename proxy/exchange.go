package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/relay/backlog"
	"github.com/postern/postern/internal/upstream/unlogged"
)

// exchange is one HTTP request and its response.
type exchange struct {
	door   *webDoor
	conn   *webConn
	writer *flushingWriter
	ctx    context.Context // ends with the handler
	cancel context.CancelCauseFunc

	passage        *passage // nil if the gate refused
	sent, received countingBody
	mask           mask
	err            error
	upgraded       bool
	hasBody        bool
	http2          bool // the connections carry other exchanges too

	mu                    sync.Mutex
	origin                net.Conn
	written, clientEnded  bool
	answered, handlerDone bool
	delivered             bool // the origin is known to have the body
}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (d *webDoor) exchange(w http.ResponseWriter, r *http.Request, conn *webConn) {
	s := d.server
	x := &exchange{door: d, conn: conn, writer: newFlushingWriter(w), http2: r.ProtoMajor == 2}
	defer conn.framing.next()
	// Not the request's context, which also ends when the client only half-closes.
	ctx, cancel := context.WithCancelCause(context.WithValue(s.ctx, exchangeKey{}, x))
	x.ctx, x.cancel = ctx, cancel
	defer cancel(nil)
	x.hasBody = r.ContentLength != 0
	defer context.AfterFunc(r.Context(), x.onClientEnd)()

	out := r.WithContext(ctx)
	target := *r.URL
	out.URL = &target
	target.Scheme = cmp.Or(target.Scheme, "http") // goproxy takes only absolute URLs
	if x.hasBody {
		x.sent.ReadCloser, x.sent.progress = r.Body, &s.progress
		out.Body = &x.sent
		conn.client.hasPayload.Store(true)
		s.beginUpload(x)
		defer s.endUpload(x)
	} else {
		out.Body = http.NoBody // in HTTP/2 it is not, and would go on as a body of unknown length
	}
	d.goproxy.ServeHTTP(x.writer, out)

	x.mu.Lock()
	x.handlerDone = true
	x.mu.Unlock()
	if x.upgraded {
		return
	}
	if x.hasBody && !x.sent.ended.Load() && !x.http2 {
		// Answered early. Stop the transport's read, which must not outlive the handler.
		conn.spent.Store(true)
		_ = conn.SetReadDeadline(time.Now())
		r.Body.Close()
	}
	truncated := x.received.failure()
	if x.err != nil && x.lostBody() {
		s.noteLoss()
	}
	if x.passage != nil {
		s.finish(x.passage, x.sent.count.Load(), x.received.count.Load(), x.mask.failure(cmp.Or(x.err, truncated)))
	}
	if truncated != nil {
		// goproxy would end the body as if it were whole.
		if !x.http2 {
			relay.Reset(conn.client.conn)
		}
		panic(http.ErrAbortHandler)
	}
}

// lostBody reports whether x.err is the origin's, and came before a body was delivered.
func (x *exchange) lostBody() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.hasBody && !x.delivered && x.origin != nil && x.sent.failure() == nil && !errors.Is(x.err, context.Canceled)
}

// admit takes the request to the gate.
func (x *exchange) admit(r *http.Request) (err error) {
	s := x.door.server
	ask := request{dest: x.conn.captured, via: ViaTransparent, plain: true, hops: strings.Join(r.Header.Values("Via"), ", ")}
	if ask.dest.Port() == 0 {
		if err := s.authorize(x.conn.client, r.Header.Values("Proxy-Authorization")); err != nil {
			return err
		}
	}
	ask.line = lineOf(r, x.conn.framing.conflict())
	switch scheme := r.URL.Scheme; {
	case x.conn.inspected != "":
		r.URL.Scheme, ask.via, ask.plain = "https", x.conn.inspected, false
		err = s.checkSameHost(ask.dest, ask.via, cmp.Or(r.Host, ask.dest.String()))
	case ask.dest.Port() != 0 && s.inspects(ask.dest):
		r.URL.Scheme = "http"
		err = s.checkSameHost(ask.dest, ask.via, cmp.Or(r.Host, ask.dest.String()))
	case ask.dest.Port() != 0:
		r.URL.Scheme = "http"
		// If the connection itself is denied, admit says so below.
		if r.Host != "" && s.policy.Load().Decide(ask.dest).Allowed {
			ask.stated = make([]allowlist.Dest, 1)
			ask.stated[0], err = s.admitOpening(ask.dest, ask.via, hostOnly(r.Host))
		}
	case r.URL.Host == "":
		err = badRequest("this is a proxy; set HTTP_PROXY and HTTPS_PROXY to its address")
	case scheme != "http" && scheme != "https":
		err = badRequest("only http:// and https:// can be fetched; use CONNECT for the rest")
	default:
		// Some clients, such as axios, leave the TLS of https:// to the proxy.
		ask.via, ask.plain = ViaHTTP, scheme == "http"
		hostport := r.URL.Host
		if r.URL.Port() == "" {
			hostport = strings.TrimSuffix(hostport, ":") + map[bool]string{true: ":80", false: ":443"}[ask.plain]
		}
		ask.dest, err = s.parseDest(hostport, ask.via)
	}
	if err == nil {
		x.passage, err = s.admit(r.Context(), ask)
	}
	if err == nil {
		err = s.hold(&x.passage.lease, func() { x.passage.lease.cut = x.cut })
	}
	if method := strings.ToUpper(r.Method); err == nil && (method == http.MethodTrace || method == "TRACK") && (x.passage.asRequest() || s.secrets.goTo(ask.dest)) {
		x.err = badRequest(method + " is not sent on, since the answer would echo credentials")
		return x.err
	}
	return err
}

// cut ends a request that a new policy refuses.
func (x *exchange) cut() {
	if x.http2 {
		x.cancel(nil)
		return
	}
	x.mu.Lock()
	pooled := pooledOf(x.origin)
	x.mu.Unlock()
	relay.Reset(x.conn.client.conn)
	if pooled != nil && pooled.user.Load() == x {
		relay.Reset(pooled)
	}
	x.cancel(nil)
}

// RoundTrip sends an admitted request on.
func (x *exchange) RoundTrip(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
	p := x.passage
	upgrade := x.door.server.prepare(r, p)
	x.mask = x.door.server.secrets.mask()
	if r.URL.Scheme == "https" {
		x.door.server.secrets.reveal(r.Header, p.dest, &x.mask)
	}
	if p.asRequest() {
		for _, credential := range p.outer.Credentials() {
			x.mask.add(credential, "***")
		}
	}
	resp, err := x.trip(r, upgrade)
	x.mu.Lock()
	x.answered = true
	// An origin that leaves bytes unread ends with a reset.
	x.delivered = x.delivered || x.written && x.sent.ended.Load() && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF))
	x.mu.Unlock()
	x.writer.endInformational()
	if resp != nil {
		x.mask.header(resp.Header)
		x.mask.header(resp.Trailer) // the names are announced first
	}

	switch {
	case err != nil && p.asRequest() && x.sent.failure() == nil:
		err = p.outer.Failure(err)
	case err != nil:
	case resp.StatusCode == http.StatusSwitchingProtocols && !upgrade:
		err = errors.New("the origin switched protocols unasked")
	case resp.StatusCode == http.StatusSwitchingProtocols:
		if err = x.upgrade(resp); err == nil {
			return nil, http.ErrHijacked
		}
	case p.asRequest():
		err = p.outer.Refusal(resp)
	}
	x.err = x.mask.failure(err)
	if x.err != nil {
		if resp != nil {
			resp.Body.Close()
		}
		return nil, x.err
	}

	dropHopByHop(resp.Header)
	x.writer.streaming = resp.ContentLength < 0
	x.received.ReadCloser, resp.Body = resp.Body, &x.received
	x.received.atEnd = func() { x.mask.header(resp.Trailer) }
	return resp, nil
}

func (x *exchange) trip(r *http.Request, upgrade bool) (*http.Response, error) {
	if isQuick(r, x.passage, upgrade) {
		return x.quickTrip(r)
	}
	return x.door.send(x.passage, r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			if conn, ok := info.Conn.(*unlogged.HTTP1); ok {
				conn.Begin(r.Method)
			}
			x.onConn(info)
		},
		WroteRequest:   x.onWritten,
		Got1xxResponse: x.onInformational,
	})))
}

func (x *exchange) onInformational(code int, fields textproto.MIMEHeader) error {
	x.mask.header(http.Header(fields))
	return x.writer.informational(code, fields)
}

// upgrade turns the exchange into a tunnel. goproxy's own relay is for
// WebSocket only, and loses half-closes.
func (x *exchange) upgrade(resp *http.Response) error {
	if _, switched := resp.Body.(interface{ CloseWrite() error }); !switched {
		return errors.New("the origin switched protocols without naming one")
	}
	s := x.door.server
	if !isWebSocket(resp.Header) {
		// It may carry requests, as h2c does, so the policy must allow a tunnel.
		if err := s.hold(&x.passage.lease, func() { x.passage.lease.line = &requestLine{} }); err != nil {
			return err
		}
	}
	if err := x.conn.hijack(x.writer.ResponseWriter); err != nil {
		return err
	}
	x.upgraded, x.writer.hijacked = true, true
	var head bytes.Buffer
	head.WriteString("HTTP/1.1 101 Switching Protocols\r\n") // the origin's phrase may echo a secret
	_ = resp.Header.Write(&head)                             // to memory
	head.WriteString("\r\n")
	c := x.conn.client
	_, _ = c.stream().Write(head.Bytes()) // the relay meets the same error
	x.mu.Lock()
	x.handlerDone = true
	origin := x.origin.(relay.Stream)
	x.mu.Unlock()
	if pooled := pooledOf(origin); pooled != nil {
		_ = s.release(&pooled.lease) // it has left the pool, and the passage's lease covers it
	}
	if s.holdTunnel(x.passage, c, origin) != nil {
		relay.Reset(origin) // the relay fails, and reports why
		relay.Reset(c.conn)
	}
	what := checkNothing
	if c.secure == nil && strings.Contains(strings.ToUpper(resp.Header.Get("Upgrade")), "TLS/") {
		what = checkUpgrade
	}
	t := s.newTunnel(c, rereadStream{origin, resp.Body}, x.passage, what)
	go t.run() // so that the handler can return
	return nil
}

func (x *exchange) onConn(info httptrace.GotConnInfo) {
	s, p, pooled := x.door.server, x.passage, pooledOf(info.Conn)
	if pooled != nil {
		pooled.user.Store(x)
		pooled.upload.Begin(x.hasBody)
	}
	if x.hasBody {
		s.routeUpload(x, info.Conn)
	}
	x.mu.Lock()
	x.origin = info.Conn
	x.mu.Unlock()
	if pooled != nil && s.isRevoked(&pooled.lease) {
		return // it is closed, and the transport tries another
	}
	if s.hold(&p.lease, func() { p.lease.at = p.dialled(info.Conn) }) != nil {
		relay.Reset(info.Conn) // the transport would still write the request
		x.cut()
	}
}

func (x *exchange) onWritten(httptrace.WroteRequestInfo) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.written = true
	if x.clientEnded {
		time.AfterFunc(halfCloseDelay, x.passHalfClose)
	}
	if x.passage.asRequest() && !x.answered {
		x.watchOuter()
	}
}

// onClientEnd lets a body that has come whole go on. One that has not fails by itself.
func (x *exchange) onClientEnd() {
	if !x.hasBody && (x.conn.failed.Load() || x.http2) {
		x.cancel(nil)
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.clientEnded = true
	if x.written {
		time.AfterFunc(halfCloseDelay, x.passHalfClose)
	}
}

// passHalfClose lets the origin see the client's end, and judge as it would
// without a proxy whether to go on. An outer proxy would give up, and is not told.
func (x *exchange) passHalfClose() {
	s := x.door.server
	x.mu.Lock()
	origin, done := x.origin, x.handlerDone
	x.mu.Unlock()
	if done {
		return
	}
	if x.hasBody {
		if !backlog.Await(x.ctx, relay.Socket(origin), 0) || backlog.Of(relay.Socket(origin)).Dead {
			return // the handler is about to end
		}
		x.mu.Lock()
		x.delivered = true
		x.mu.Unlock()
		s.endUpload(x)
	}
	if x.conn.inspected != "" || x.conn.failed.Load() { // HTTP over TLS has no half-close: the client has left
		x.cancel(nil)
	} else if x.passage.plain && !x.passage.asRequest() {
		pooledOf(origin).closeWriteFor(x)
	}
	if !x.http2 {
		x.conn.client.allSent()
	}
}

// watchOuter ends the request if the outer proxy is silent. A slow origin looks
// the same on this connection, so halfway the proxy is asked on another.
func (x *exchange) watchOuter() {
	s, outer := x.door.server, x.passage.outer
	half := s.dialer.upstreamTimeout / 2
	waiting := func() bool {
		x.mu.Lock()
		defer x.mu.Unlock()
		return !x.answered
	}
	time.AfterFunc(half, func() {
		if !waiting() {
			return
		}
		ctx, cancel := context.WithTimeout(s.ctx, half)
		defer cancel()
		if err := outer.Ping(ctx, s.dialer.toOuter(outer)); isTimeout(err) && waiting() {
			x.cancel(err)
		}
	})
}
