// Package event defines what postern reports, and its form as a line of the log.
package event

import (
	"encoding/json"
	"fmt"
	"time"
)

// Version is the "v" of each line. New fields and events do not raise it.
const Version = 1

// Event is one of [Start], [Decision], [Close], [Policy] and [Exit].
type Event interface {
	// Kind returns the line's "event" field.
	Kind() string
}

// Start says how a command is confined.
type Start struct {
	Mode     string    `json:"mode"`
	Enforced bool      `json:"enforced"`
	Skipped  []Skipped `json:"skipped"`
	Upstream string    `json:"upstream"`        // without credentials
	Audit    bool      `json:"audit,omitempty"` // what no rule lists is let through
	Allow    []string  `json:"allow,omitempty"` // the rules, as written
	Deny     []string  `json:"deny,omitempty"`
}

// Skipped is a mode that was tried and did not prove itself.
type Skipped struct {
	Mode  string `json:"mode"`
	Cause string `json:"cause"`
}

// Verdict is the outcome of a [Decision].
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	Audit Verdict = "audit" // let through, though no rule allows it
)

// Via is the door that a request came through.
type Via string

// The doors.
const (
	HTTP        Via = "http"
	Connect     Via = "connect"
	SOCKS5      Via = "socks5"
	Transparent Via = "transparent"
	DNS         Via = "dns"
)

// Decision is the gate's answer to one connection, request or lookup.
type Decision struct {
	Verdict Verdict `json:"decision"`
	Host    string  `json:"host"` // from the command: escape it before display
	Port    uint16  `json:"port"` // 0 for a lookup
	Via     Via     `json:"via"`
	Rule    string  `json:"rule"`
	Reason  string  `json:"reason"`
	Needs   string  `json:"needs,omitempty"`  // an allow rule that would reverse a denial
	Method  string  `json:"method,omitempty"` // of a request to an inspected host
	Path    string  `json:"path,omitempty"`   // from the command too, and without the query
	UDP     bool    `json:"udp,omitempty"`    // a datagram, not a connection
}

// Close ends an allowed connection or request.
type Close struct {
	Host     string `json:"host"`
	Port     uint16 `json:"port"`
	Sent     int64  `json:"sent"`
	Received int64  `json:"received"`
	Millis   int64  `json:"ms"`
	Error    string `json:"error"`
	Outer    bool   `json:"outer,omitempty"` // the error is the outer proxy's
	// Notable is set for an error that the user should be told of in any case.
	Notable bool `json:"-"`
}

// Policy is a change of the rules while a command runs.
type Policy struct {
	Audit bool     `json:"audit"`
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

// Exit ends a run.
type Exit struct {
	Status  int `json:"status"`
	Allowed int `json:"allowed"`
	Denied  int `json:"denied"`
	Audited int `json:"audited,omitempty"`
}

// Kind returns "start".
func (Start) Kind() string { return "start" }

// Kind returns "decision".
func (Decision) Kind() string { return "decision" }

// Kind returns "close".
func (Close) Kind() string { return "close" }

// Kind returns "policy".
func (Policy) Kind() string { return "policy" }

// Kind returns "exit".
func (Exit) Kind() string { return "exit" }

// Line returns e as one line of JSON, newline included. run needs no escaping.
func Line(e Event, run string, at time.Time) []byte {
	// Structs of strings, numbers and booleans always marshal.
	fields, _ := json.Marshal(e)
	line := fmt.Appendf(make([]byte, 0, 96+len(fields)), `{"v":%d,"time":"%s","run":"%s","event":"%s",`,
		Version, at.UTC().Format("2006-01-02T15:04:05.000Z"), run, e.Kind())
	return append(append(line, fields[1:]...), '\n')
}
