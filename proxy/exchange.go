package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"time"

	"github.com/elazarl/goproxy"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
)

// exchange is one HTTP request and its response.
type exchange struct {
	door   *webDoor
	conn   *webConn
	writer *flushingWriter
	cancel context.CancelCauseFunc

	passage        *passage // nil if the gate refused
	sent, received countingBody
	err            error
	upgraded       bool
	http2          bool // the connections carry other exchanges too

	mu                    sync.Mutex
	origin                net.Conn
	written, clientEnded  bool
	answered, handlerDone bool
}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (d *webDoor) exchange(w http.ResponseWriter, r *http.Request, conn *webConn) {
	s := d.server
	x := &exchange{door: d, conn: conn, writer: newFlushingWriter(w), http2: r.ProtoMajor == 2}
	defer conn.framing.next()
	// Not the request's context, which also ends when the client only half-closes.
	ctx, cancel := context.WithCancelCause(context.WithValue(s.ctx, exchangeKey{}, x))
	x.cancel = cancel
	defer cancel(nil)
	defer context.AfterFunc(r.Context(), x.onClientEnd)()

	out := r.WithContext(ctx)
	target := *r.URL
	out.URL = &target
	target.Scheme = cmp.Or(target.Scheme, "http") // goproxy takes only absolute URLs
	if r.ContentLength != 0 {
		x.sent.ReadCloser, x.sent.progress = r.Body, &s.progress
		out.Body = &x.sent
		conn.client.hasPayload.Store(true)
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
	if r.ContentLength != 0 && !x.sent.ended.Load() && !x.http2 {
		// Answered early. Stop the transport's read, which must not outlive the handler.
		conn.spent.Store(true)
		_ = conn.SetReadDeadline(time.Now())
		r.Body.Close()
	}
	truncated := x.received.failure()
	if x.passage != nil {
		s.finish(x.passage, x.sent.count.Load(), x.received.count.Load(), cmp.Or(x.err, truncated))
	}
	if truncated != nil {
		// goproxy would end the body as if it were whole.
		if !x.http2 {
			reset(conn.client.conn)
		}
		panic(http.ErrAbortHandler)
	}
}

// admit takes the request to the gate.
func (x *exchange) admit(r *http.Request) (err error) {
	s := x.door.server
	ask := request{dest: x.conn.captured, via: event.Transparent, plain: true, hops: strings.Join(r.Header.Values("Via"), ", ")}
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
		ask.via, ask.plain = event.HTTP, scheme == "http"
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
	reset(x.conn.client.conn)
	if pooled != nil && pooled.user.Load() == x {
		reset(pooled)
	}
	x.cancel(nil)
}

// RoundTrip sends an admitted request on.
func (x *exchange) RoundTrip(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
	p := x.passage
	upgrade := x.door.server.prepare(r, p)
	if r.URL.Scheme == "https" {
		x.door.server.secrets.reveal(r.Header, p.dest)
	}
	resp, err := x.trip(r, upgrade)
	x.mu.Lock()
	x.answered = true
	x.mu.Unlock()
	x.writer.endInformational()
	if resp != nil {
		x.door.server.secrets.conceal(resp.Header)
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
	if x.err = err; err != nil {
		if resp != nil {
			resp.Body.Close()
		}
		return nil, err
	}

	dropHopByHop(resp.Header)
	x.writer.streaming = resp.ContentLength < 0
	x.received.ReadCloser, resp.Body = resp.Body, &x.received
	x.received.atEnd = func() { x.door.server.secrets.conceal(resp.Trailer) }
	return resp, nil
}

func (x *exchange) trip(r *http.Request, upgrade bool) (*http.Response, error) {
	if isQuick(r, x.passage, upgrade) {
		return x.quickTrip(r)
	}
	return x.door.transportFor(x.passage, r).RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: x.onConn, WroteRequest: x.onWritten, Got1xxResponse: x.onInformational,
	})))
}

func (x *exchange) onInformational(code int, fields textproto.MIMEHeader) error {
	x.door.server.secrets.conceal(http.Header(fields))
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
	head.WriteString("HTTP/1.1 " + resp.Status + "\r\n")
	_ = resp.Header.Write(&head) // to memory
	head.WriteString("\r\n")
	c := x.conn.client
	_, _ = c.stream().Write(head.Bytes()) // the relay meets the same error
	x.mu.Lock()
	x.handlerDone = true
	origin := x.origin.(stream)
	x.mu.Unlock()
	if pooled := pooledOf(origin); pooled != nil {
		_ = s.release(&pooled.lease) // it has left the pool, and the passage's lease covers it
	}
	if s.holdTunnel(x.passage, c, origin) != nil {
		reset(origin) // the relay fails, and reports why
		reset(c.conn)
	}
	s.relay(c, rereadStream{origin, resp.Body}, x.passage, false)
	return nil
}

func (x *exchange) onConn(info httptrace.GotConnInfo) {
	s, p, pooled := x.door.server, x.passage, pooledOf(info.Conn)
	if pooled != nil {
		pooled.user.Store(x)
		pooled.upload.Begin(x.sent.ReadCloser != nil)
	}
	x.mu.Lock()
	x.origin = info.Conn
	x.mu.Unlock()
	if pooled != nil && s.isRevoked(&pooled.lease) {
		return // it is closed, and the transport tries another
	}
	if s.hold(&p.lease, func() { p.lease.at = p.dialled(info.Conn) }) != nil {
		reset(info.Conn) // the transport would still write the request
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

func (x *exchange) onClientEnd() {
	if x.conn.failed.Load() || x.http2 {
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
	x.mu.Lock()
	pooled, _ := x.origin.(*pooledConn)
	done := x.handlerDone
	x.mu.Unlock()
	if done {
		return
	}
	if x.conn.inspected != "" { // HTTP over TLS has no half-close: the client has left
		x.cancel(nil)
	} else if pooled != nil {
		pooled.closeWriteFor(x)
	}
	x.conn.client.allSent()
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
