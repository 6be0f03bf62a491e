package proxy

import (
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"sync"

	"github.com/postern/postern/internal/relay"
)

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
