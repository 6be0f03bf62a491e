package proxy

import (
	"errors"
	"net/http"
	"strings"
)

// mask takes credentials out of whatever an origin or outer proxy says outside a body.
type mask []swap

type swap struct{ hidden, shown string }

func (m *mask) add(hidden, shown string) {
	if len(hidden) >= minConcealed {
		*m = append(*m, swap{hidden, shown})
	}
}

// header rewrites the values, and drops a field that has a credential in its
// name, where net/http has changed the case.
func (m mask) header(h http.Header) {
	for _, s := range m {
		replaceIn(h, s.hidden, s.shown)
		lower := strings.ToLower(s.hidden)
		for name := range h {
			if strings.Contains(strings.ToLower(name), lower) {
				delete(h, name)
			}
		}
	}
}

// failure returns err, unless its description would show a credential.
func (m mask) failure(err error) error {
	if err == nil || len(m) == 0 {
		return err
	}
	said := describe(err)
	masked := said
	for _, s := range m {
		masked = strings.ReplaceAll(masked, s.hidden, s.shown)
	}
	if masked == said {
		return err
	}
	return errors.New(masked)
}
