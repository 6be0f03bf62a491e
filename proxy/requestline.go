package proxy

import (
	"net/http"
	"strings"

	"github.com/postern/postern/allowlist"
)

// requestLine is what request rules decide on. The zero value is a tunnel.
type requestLine struct {
	method, path string
	override     string // the method that some servers take from a header instead
	ambiguity    string // why no rule can be sure of it
}

func lineOf(r *http.Request, conflictingLengths bool) requestLine {
	line := requestLine{method: r.Method, path: rawPath(r.RequestURI)}
	for name, values := range r.Header {
		// Some servers read _ in a name as -.
		switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
		case "x-http-method-override", "x-http-method", "x-method-override":
			for _, value := range values {
				for method := range strings.FieldsSeq(strings.ToUpper(strings.ReplaceAll(value, ",", " "))) {
					if line.override != "" && line.override != method {
						line.ambiguity = "its headers name several methods"
					}
					line.override = method
				}
			}
		case "x-original-url", "x-rewrite-url":
			line.ambiguity = "a header names another path"
		}
	}
	if conflictingLengths {
		line.ambiguity = "it has both a length and an encoding"
	}
	return line
}

// decide answers for a tunnel or a request. asking says that the server has an
// Ask. That approves only destinations, so an unlisted request to a listed host
// is then denied.
func (line requestLine) decide(list *allowlist.List, d allowlist.Dest, asking bool) allowlist.Decision {
	connection := list.Decide(d)
	switch {
	case !connection.Allowed || !list.Inspects(d):
		return connection
	case line.method == "":
		return allowlist.Decision{Reason: reasonNotHTTP}
	case line.ambiguity != "":
		return allowlist.Decision{Reason: allowlist.Reason("ambiguous request: " + line.ambiguity)}
	}
	decision := list.DecideRequest(d, line.method, line.path)
	if decision.Allowed && line.override != "" {
		if other := list.DecideRequest(d, line.override, line.path); !other.Allowed || other.Unlisted {
			decision = other
		}
	}
	if asking && decision.Unlisted && !connection.Unlisted {
		decision.Allowed, decision.Unlisted = false, false
	}
	return decision
}
