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
	Placeholder string          // what the client sends
	Value       string          // what the origin gets
	Hosts       *allowlist.List // the destinations that it allows get the Value
}

type secrets []Secret

func (s Secret) goesTo(d allowlist.Dest) bool { return s.Hosts.Decide(d).Allowed }

func (all secrets) goTo(d allowlist.Dest) bool {
	return slices.ContainsFunc(all, func(s Secret) bool { return s.goesTo(d) })
}

// reveal swaps the values in. The client follows redirects itself, with the
// placeholder, so each request is judged by its own destination.
// It adds to m the Basic credentials that it encodes, in which the values cannot be seen.
func (all secrets) reveal(h http.Header, d allowlist.Dest, m *mask) {
	if !all.goTo(d) {
		return
	}
	before := h.Clone()
	for _, s := range all {
		if s.goesTo(d) {
			replaceIn(h, s.Placeholder, s.Value)
		}
	}
	for name, values := range h {
		for i, value := range values {
			if hidden, ok := basicToken(value); ok && value != before[name][i] {
				shown, _ := basicToken(before[name][i])
				m.add(strings.TrimRight(hidden, "="), strings.TrimRight(shown, "="))
			}
		}
	}
}

// mask returns a mask that puts the placeholders back, for an origin that echoes a value.
func (all secrets) mask() (m mask) {
	for _, s := range all {
		m.add(s.Value, s.Placeholder)
	}
	return m
}

func basicToken(value string) (token string, ok bool) {
	scheme, token, _ := strings.Cut(value, " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Basic")
}

func replaceIn(h http.Header, old, replacement string) {
	for _, values := range h {
		for i, value := range values {
			values[i] = strings.ReplaceAll(value, old, replacement)
			encoded, ok := basicToken(value)
			if !ok {
				continue
			}
			if login, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(login), old) {
				values[i] = value[:len("Basic ")] + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(login), old, replacement)))
			}
		}
	}
}
