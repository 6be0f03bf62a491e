package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/relay"
)

// prepare turns a client's request into the one to send, changing as little as
// it can. It reports whether the request asks to switch protocols.
func (s *Server) prepare(r *http.Request, p *passage) (upgrade bool) {
	h := r.Header.Clone()
	protocols := h.Values("Upgrade")
	upgrade = len(protocols) > 0 && httpguts.HeaderValuesContainsToken(h["Connection"], "upgrade")
	if upgrade && !isWebSocket(h) && s.policy.Load().Inspects(p.dest) {
		upgrade = false // an offer that a server may ignore, as it must under request rules
	}
	trailers := httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	settings := h["Http2-Settings"]
	dropHopByHop(h)
	if upgrade {
		h["Connection"], h["Upgrade"] = []string{"Upgrade"}, protocols
		if settings != nil { // h2c is not valid without them
			h["Connection"], h["Http2-Settings"] = []string{"Upgrade, HTTP2-Settings"}, settings
		}
	}
	if trailers {
		h.Set("Te", "trailers")
	}
	if _, ok := h["User-Agent"]; !ok {
		h.Set("User-Agent", "") // or net/http adds its own
	}
	// To keep a connection, net/http would send a body that the origin has refused.
	r.Close = !upgrade && httpguts.HeaderValuesContainsToken(h["Expect"], "100-continue")

	// Opaque keeps the path's bytes, which net/url would escape anew.
	path := rawPath(r.RequestURI)
	target := &url.URL{Scheme: r.URL.Scheme, Host: p.dest.String(), Opaque: path, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery}
	switch {
	case p.asRequest():
		// The outer proxy may route by either, so both name what the gate allowed.
		r.Host = strings.TrimSuffix(target.Host, ":80")
		target.Opaque = "//" + r.Host + strings.TrimPrefix(path, "*")
		h.Set("Via", s.hops(p))
	case strings.HasPrefix(path, "//"): // Opaque would read as a host
		target.Opaque, target.Path, target.RawPath = "", r.URL.Path, path
	}
	r.URL, r.Header, r.RequestURI = target, h, ""
	return upgrade
}

func isWebSocket(h http.Header) bool {
	return strings.EqualFold(strings.Join(h["Upgrade"], ","), "websocket")
}

// rawPath returns the path of a request's target as it was sent.
func rawPath(target string) string {
	target, _, _ = strings.Cut(target, "?")
	if target == "*" || strings.HasPrefix(target, "/") {
		return target
	}
	_, rest, _ := strings.Cut(target, "://")
	_, path, _ := strings.Cut(rest, "/")
	return "/" + path
}

// dropHopByHop removes the fields that concern one connection (RFC 9110, 7.6.1).
func dropHopByHop(h http.Header) {
	for _, value := range h["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			h.Del(textproto.TrimString(name))
		}
	}
	for _, name := range []string{
		"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		delete(h, name)
	}
}

// countingBody counts a body's bytes and keeps how it ended.
type countingBody struct {
	io.ReadCloser
	progress *atomic.Int64 // set for a request's body, which net/http closes itself
	atEnd    func()        // if set, called when the trailers are in
	count    atomic.Int64
	ended    atomic.Bool
	err      atomic.Pointer[error]
}

func (b *countingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.count.Add(int64(n))
	if b.progress != nil {
		b.progress.Add(1)
	}
	if errors.Is(err, io.EOF) {
		if !b.ended.Swap(true) && b.atEnd != nil {
			b.atEnd()
		}
	} else if err != nil {
		b.err.Store(new(err))
	}
	return n, err
}

// Close leaves a request's body open: closing it would wait for the rest.
func (b *countingBody) Close() error {
	if b.progress != nil {
		return nil
	}
	return b.ReadCloser.Close()
}

func (b *countingBody) failure() error {
	if err := b.err.Load(); err != nil {
		return *err
	}
	return nil
}

// flushingWriter sends each piece of a response at once, and adds no field.
type flushingWriter struct {
	http.ResponseWriter
	control   *http.ResponseController
	streaming bool // the body may be long in coming
	hijacked  bool

	mu    sync.Mutex
	final bool // no 1xx may follow
}

func newFlushingWriter(w http.ResponseWriter) *flushingWriter {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/1 servers support it
	return &flushingWriter{ResponseWriter: w, control: control}
}

// informational relays a 1xx response. The 100 is sent by net/http, when the
// transport starts to read the body.
func (w *flushingWriter) informational(code int, fields textproto.MIMEHeader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.final && code != http.StatusContinue {
		maps.Copy(w.Header(), http.Header(fields))
		w.ResponseWriter.WriteHeader(code)
		clear(w.Header())
	}
	return nil
}

func (w *flushingWriter) endInformational() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.final = true
}

func (w *flushingWriter) WriteHeader(code int) {
	if w.hijacked {
		return
	}
	for _, name := range []string{"Content-Type", "Date"} {
		if _, ok := w.Header()[name]; !ok {
			w.Header()[name] = nil // or net/http makes one up
		}
	}
	w.ResponseWriter.WriteHeader(code)
	if w.streaming {
		_ = w.control.Flush() // Write meets the same error
	}
}

func (w *flushingWriter) Write(p []byte) (int, error) {
	if w.hijacked {
		return 0, http.ErrHijacked
	}
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		err = w.control.Flush()
	}
	return n, err
}

// ReadFrom keeps io.Copy from making a new buffer for each response.
func (w *flushingWriter) ReadFrom(r io.Reader) (int64, error) { return relay.Copy(w, r) }

// Unwrap lets goproxy flush before trailers.
func (w *flushingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
