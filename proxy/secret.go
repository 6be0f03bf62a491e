package proxy

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/allowlist"
)

// Secret is a value that the proxy puts in place of its placeholder in the
// request headers that go over verified TLS to Hosts. It grants no access.
type Secret struct {
	Placeholder, Value string
	Hosts              *allowlist.List
}

type secrets []Secret

func (s Secret) goesTo(d allowlist.Dest) bool { return s.Hosts.Decide(d).Allowed }

func (all secrets) goTo(d allowlist.Dest) bool {
	return slices.ContainsFunc(all, func(s Secret) bool { return s.goesTo(d) })
}

// reveal swaps the values in. The client follows redirects itself, with the
// placeholder, so each request is judged by its own destination.
func (all secrets) reveal(h http.Header, d allowlist.Dest) {
	for _, s := range all {
		if s.goesTo(d) {
			replaceIn(h, s.Placeholder, s.Value)
		}
	}
}

// conceal swaps them back in a response's header, where an origin may have echoed one.
func (all secrets) conceal(h http.Header) {
	for _, s := range all {
		if len(s.Value) >= minConcealed {
			replaceIn(h, s.Value, s.Placeholder)
		}
	}
}

func replaceIn(h http.Header, old, replacement string) {
	for _, values := range h {
		for i, value := range values {
			values[i] = strings.ReplaceAll(value, old, replacement)
			scheme, encoded, _ := strings.Cut(value, " ")
			if !strings.EqualFold(scheme, "Basic") {
				continue
			}
			if login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil && strings.Contains(string(login), old) {
				values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(login), old, replacement)))
			}
		}
	}
}
