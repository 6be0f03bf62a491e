package service

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/event"
)

// The label values are fixed, so no client can add a series or put a name in one.
var (
	verdicts = [...]event.Verdict{event.Allow, event.Deny, event.Audit}
	doors    = [...]event.Via{event.HTTP, event.Connect, event.SOCKS5}
)

type metrics struct {
	started time.Time

	decisions                   [len(verdicts)][len(doors)]atomic.Int64
	closed, failed, outerFailed atomic.Int64
	sent, received              atomic.Int64
	strangers, badLogins        atomic.Int64
	reloads, failedReloads      atomic.Int64
	stale                       atomic.Bool // the last reload failed
}

func newMetrics() *metrics { return &metrics{started: time.Now()} }

func (m *metrics) count(e event.Event) {
	switch e := e.(type) {
	case event.Decision:
		verdict := slices.Index(verdicts[:], e.Verdict)
		door := slices.Index(doors[:], e.Via)
		if verdict >= 0 && door >= 0 {
			m.decisions[verdict][door].Add(1)
		}
	case event.Close:
		m.sent.Add(e.Sent)
		m.received.Add(e.Received)
		switch {
		case e.Outer:
			m.outerFailed.Add(1)
		case e.Error != "":
			m.failed.Add(1)
		default:
			m.closed.Add(1)
		}
	}
}

func (m *metrics) reloaded(ok bool) {
	m.stale.Store(!ok)
	if ok {
		m.reloads.Add(1)
	} else {
		m.failedReloads.Add(1)
	}
}

type sample struct {
	labels string // without the braces
	value  int64
}

func flag(set bool) sample {
	if set {
		return sample{value: 1}
	}
	return sample{}
}

// exposition returns the metrics in Prometheus's text format.
func (s *Service) exposition() (text []byte) {
	family := func(name, kind, help string, samples ...sample) {
		text = fmt.Appendf(text, "# HELP postern_%s %s\n# TYPE postern_%[1]s %[3]s\n", name, help, kind)
		for _, each := range samples {
			if each.labels != "" {
				each.labels = "{" + each.labels + "}"
			}
			text = fmt.Appendf(text, "postern_%s%s %d\n", name, each.labels, each.value)
		}
	}
	m := s.metrics
	now := s.current.Load()
	var decisions []sample
	for i, verdict := range verdicts {
		for j, door := range doors {
			decisions = append(decisions, sample{fmt.Sprintf("decision=%q,via=%q", verdict, door), m.decisions[i][j].Load()})
		}
	}
	family("decisions_total", "counter", "Decisions on tunnels and requests.", decisions...)
	family("closes_total", "counter", "Allowed tunnels and requests that have ended.",
		sample{`result="ok"`, m.closed.Load()}, sample{`result="error"`, m.failed.Load()}, sample{`result="outer_proxy_error"`, m.outerFailed.Load()})
	family("bytes_total", "counter", "Bytes sent to origins and received from them, counted at each close.",
		sample{`direction="sent"`, m.sent.Load()}, sample{`direction="received"`, m.received.Load()})
	family("clients_refused_total", "counter", "Refusals for a client's address or a wrong password.",
		sample{`reason="address"`, m.strangers.Load()}, sample{`reason="password"`, m.badLogins.Load()})
	family("reloads_total", "counter", "Reloads of the policy.",
		sample{`result="ok"`, m.reloads.Load()}, sample{`result="error"`, m.failedReloads.Load()})
	family("last_reload_successful", "gauge", "0 if the last reload failed and left an older policy.", flag(!m.stale.Load()))
	family("rules", "gauge", "Rules in force.",
		sample{`kind="allow"`, int64(len(now.Allow))}, sample{`kind="deny"`, int64(len(now.Deny))})
	family("auditing", "gauge", "1 if what no rule lists is let through.", flag(now.Audit))
	family("open_connections", "gauge", "Clients that are connected.", sample{value: int64(s.server.Connections())})
	family("draining", "gauge", "1 once the proxy has been told to stop.", flag(s.draining.Load()))
	family("start_time_seconds", "gauge", "When the proxy started, since the Unix epoch.", sample{value: m.started.Unix()})
	family("build_info", "gauge", "The version of postern.", sample{fmt.Sprintf("version=%q", s.Version), 1})
	return text
}
