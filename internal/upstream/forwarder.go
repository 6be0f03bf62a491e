package upstream

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/upstream/unlogged"
	"github.com/postern/postern/internal/upstream/upload"
)

// Forwarder sends plain HTTP requests to an HTTP proxy, and logs in there.
//
// A request is repeated only after an answer that says it went no further.
// NTLM's first message never travels with it, but with a HEAD of its own that
// the proxy is known to refuse.
type Forwarder struct {
	proxy     *Proxy
	ctx       context.Context
	dial      Dial
	timeout   time.Duration
	transport *http.Transport
	pools     atomic.Uint64 // numbers the pools that serve a single try
}

// route says which connections a try may use, and how to open one.
type route struct {
	method method
	pool   uint64 // 0 for the method's shared pool
	greet  string // the host to name in NTLM's HEAD
	via    string
}

// routeKey finds a try's route: the transport's hooks get nothing else of it than its context.
type routeKey struct{}

// NewForwarder returns a forwarder with a copy of the transport's settings.
// Opening a connection ends with ctx, or after timeout.
func (p *Proxy) NewForwarder(ctx context.Context, settings *http.Transport, dial Dial, timeout time.Duration) *Forwarder {
	f := &Forwarder{proxy: p, ctx: ctx, dial: dial, timeout: timeout, transport: settings.Clone()}
	f.transport.DialContext = f.open
	// The URL only names a pool. It always says http, since open adds any TLS.
	f.transport.Proxy = func(r *http.Request) (*url.URL, error) {
		way := r.Context().Value(routeKey{}).(route)
		return &url.URL{Scheme: "http", Host: fmt.Sprintf("pool-%d-%d.invalid", way.method, way.pool)}, nil
	}
	return f
}

// CloseIdleConnections closes the connections that no request is using.
func (f *Forwarder) CloseIdleConnections() { f.transport.CloseIdleConnections() }

// RoundTrip returns the first answer that is not a demand to log in. It does
// not close the request's body.
func (f *Forwarder) RoundTrip(r *http.Request) (*http.Response, error) {
	p := f.proxy
	ctx, cancel := context.WithTimeout(r.Context(), f.timeout)
	l := p.newLogin(ctx, r.Host)
	cancel()
	defer l.end()

	guarded, unguarded := p.account.plainHosts()
	way := route{greet: guarded, via: r.Header.Get("Via")}
	if l.method.isNTLM() && way.greet == "" {
		l.method = none // NTLM needs a host that is known to draw a 407
	}
	// A body that is too long to repeat is held back by "Expect: 100-continue",
	// if the answer may be a 407.
	long := r.ContentLength < 0 || r.ContentLength > maxReplay
	askFirst := long && r.Host != unguarded && r.Header.Get("Expect") == "" && p.canLogIn()

	body := &replay{source: r.Body}
	reader := body.rewind()
	for {
		way.method = l.method
		way.pool = 0
		try := r.WithContext(r.Context())
		try.Header = r.Header.Clone()
		if r.ContentLength != 0 {
			try.Body = reader
		}
		if l.method.perConnection() && (long || l.challenged) {
			// A connection of its own, since a pooled one may have lost its login.
			way.pool = f.pools.Add(1)
			try.Close = r.Header.Get("Upgrade") == ""
		}
		asked := askFirst && l.method == none
		if asked {
			try.Header.Set("Expect", "100-continue")
			try.Close = true // or net/http sends the body after a refusal too
		}

		resp, sent, err := f.send(try, way)
		if err != nil {
			return nil, err
		}
		if resp.StatusCode != http.StatusProxyAuthRequired && (!asked || resp.StatusCode != http.StatusExpectationFailed) {
			l.passed(sent)
			if l.method == none {
				p.account.noteUnguarded(r.Host)
			}
			return resp, nil
		}
		reader = body.rewind()
		askFirst = false
		resp.Body.Close()
		if resp.StatusCode == http.StatusProxyAuthRequired {
			if err := f.retry(r.Context(), l, resp, sent); err != nil {
				return nil, err
			}
			way.greet = r.Host
			p.account.noteGuarded(r.Host)
		}
		if reader == nil {
			return nil, p.refused(resp, "it came too late to send so long a body again; repeat the request")
		}
	}
}

func (f *Forwarder) retry(ctx context.Context, l *login, resp *http.Response, sent bool) error {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	return l.retry(ctx, resp, sent)
}

// send makes one try, and reports whether it carried credentials.
func (f *Forwarder) send(r *http.Request, way route) (resp *http.Response, sent bool, err error) {
	// GotConn runs in this goroutine, before the request is written.
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		outer := info.Conn.(*unlogged.HTTP1)
		outer.Begin(r.Method)
		conn := outer.Stream.(*proxyConn)
		conn.upload.Begin(r.ContentLength != 0)
		r.Header.Del("Proxy-Authorization")
		sent = conn.header != ""
		if sent {
			r.Header.Set("Proxy-Authorization", conn.header)
		}
		if way.method.perConnection() {
			conn.header = ""
		}
	}}
	ctx := httptrace.WithClientTrace(context.WithValue(r.Context(), routeKey{}, way), trace)
	resp, err = f.transport.RoundTrip(r.WithContext(ctx))
	return resp, sent, err
}

// open returns a connection whose next request completes the login.
func (f *Forwarder) open(request context.Context, _, _ string) (net.Conn, error) {
	p := f.proxy
	way := request.Value(routeKey{}).(route)
	ctx, cancel := context.WithTimeout(f.ctx, f.timeout)
	defer cancel()
	var header string
	switch {
	case way.method == basic:
		header = p.basicHeader()
	case way.method == ticket:
		// Without a ticket the request draws a 407, and the login then says what failed.
		if made, err := p.ticketHeader(ctx); err == nil {
			header = made
		}
	case way.method.isNTLM():
		conn, err := p.talk(ctx, f.dial, func(conn net.Conn) error {
			g, err := p.greet(conn, way.method, requestHead(http.MethodHead, "http://"+way.greet+"/", way.greet, way.via))
			header = g.header
			return err
		})
		if err != nil {
			return nil, err
		}
		if header != "" {
			return f.wrap(conn, header), nil
		}
		conn.Close()
	}
	conn, err := p.open(ctx, f.dial)
	if err != nil {
		return nil, err
	}
	return f.wrap(conn, header), nil
}

func (f *Forwarder) wrap(conn net.Conn, header string) net.Conn {
	limit := cmp.Or(int(f.transport.MaxResponseHeaderBytes), maxAnswer)
	return unlogged.NewHTTP1(&proxyConn{conn.(relay.Stream), header, upload.NewWatch()}, limit)
}

// proxyConn is a connection to the proxy. One request owns it at a time.
type proxyConn struct {
	relay.Stream
	header string // the Proxy-Authorization of its next request
	upload *upload.Watch
}

func (c *proxyConn) NetConn() net.Conn { return c.Stream }

func (c *proxyConn) Write(p []byte) (int, error) {
	n, err := c.Stream.Write(p)
	c.upload.Wrote(err)
	return n, err
}

func (c *proxyConn) Read(p []byte) (int, error) {
	n, err := c.Stream.Read(p)
	return n, c.upload.Read(err)
}

func (c *proxyConn) Close() error {
	defer c.upload.Close()
	return c.Stream.Close()
}
