package proxy

import (
	"strings"
	"sync"
)

// framingWatch spots an HTTP/1 header with both Content-Length and
// Transfer-Encoding. net/http drops the first without a trace. What it sends on
// is framed anew, so one that this misses, as in a pipeline, does no harm.
type framingWatch struct {
	mu               sync.Mutex
	line             []byte // the start of the current one
	begun, ended     bool   // the header; what follows it is a body
	length, encoding bool
}

func (w *framingWatch) scan(p []byte) {
	const longestName = len("transfer-encoding:")
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 0; i < len(p) && !w.ended; i++ {
		if p[i] != '\n' {
			if len(w.line) < longestName {
				w.line = append(w.line, p[i])
			}
			continue
		}
		line := strings.ToLower(string(w.line))
		w.line = w.line[:0]
		w.length = w.length || strings.HasPrefix(line, "content-length:")
		w.encoding = w.encoding || line == "transfer-encoding:"
		blank := line == "" || line == "\r"
		w.ended = w.begun && blank
		w.begun = w.begun || !blank
	}
}

// conflict reports whether the header just read had both fields. From then on
// bytes are taken for a body, until next is called.
func (w *framingWatch) conflict() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	return w.length && w.encoding
}

// next starts on the header of the following request.
func (w *framingWatch) next() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.line = w.line[:0]
	w.begun, w.ended = false, false
	w.length, w.encoding = false, false
}
