package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/event"
)

func epoch() time.Time { return time.Date(2026, 12, 25, 9, 30, 0, 0, time.UTC) }

func logOf(events ...event.Event) string {
	var log strings.Builder
	for i, e := range events {
		log.Write(event.Record{Run: "run", Time: epoch().Add(time.Duration(i) * time.Second), Event: e}.Line())
	}
	return log.String()
}

// decided is a lookup if port is 0.
func decided(verdict event.Verdict, host string, port uint16) event.Decision {
	if port == 0 {
		return event.Decision{Verdict: verdict, Host: host, Via: event.DNS}
	}
	return event.Decision{Verdict: verdict, Host: host, Port: port, Via: event.Transparent}
}

func TestLookupsFoldIntoConnections(t *testing.T) {
	r := reportOf(t, logOf(
		decided(event.Audit, "audited.test", 0), decided(event.Audit, "audited.test", 22),
		decided(event.Allow, "allowed.test", 0), decided(event.Allow, "allowed.test", 443),
		decided(event.Deny, "denied.test", 0), decided(event.Deny, "denied.test", 443),
		decided(event.Allow, "port.test", 0), decided(event.Deny, "port.test", 22),
		decided(event.Audit, "guarded.test", 0), decided(event.Deny, "guarded.test", 80),
		decided(event.Deny, "alone.test", 0), decided(event.Allow, "idle.test", 0),
		event.Decision{Verdict: event.Deny, Host: "2001:db8::1", Port: 123, UDP: true},
	))
	var got []string
	for _, d := range r.Denials {
		got = append(got, fmt.Sprintf("%s %s %d+%d", d.Verdict, d.dest(), d.Attempts, d.Lookups))
	}
	for _, h := range r.Hosts {
		got = append(got, fmt.Sprintf("%s %d+%d", h.Name, h.Connections, h.Lookups))
	}
	want := []string{
		"deny denied.test:443 1+1", "deny port.test:22 1+1", "deny guarded.test:80 1+1", "deny alone.test 0+1",
		"deny udp://[2001:db8::1]:123 1+0", "audit audited.test:22 1+1",
		"allowed.test 1+1", "audited.test 1+0", "idle.test 0+1",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUnusedRules(t *testing.T) {
	r := reportOf(t, logOf(
		event.Decision{Verdict: event.Allow, Host: "early.test", Rule: "early.test"},
		event.Start{Allow: []string{" early.test", "both.test", "udp://203.0.113.5:123"}, Deny: []string{"both.test", "*.ads.test"}},
		event.Decision{Verdict: event.Deny, Host: "both.test", Rule: "both.test"},
	))
	if want := []Rule{{event.Allow, "both.test"}, {event.Deny, "*.ads.test"}}; !slices.Equal(r.Unused, want) || r.Totals.Rules != 4 {
		t.Errorf("got %v of %d, want %v of 4", r.Unused, r.Totals.Rules, want)
	}
}

func TestMissingDenialsAreNoticed(t *testing.T) {
	r := reportOf(t, logOf(event.Start{Enforced: true}, event.Exit{Counts: event.Counts{Denied: 2}}))
	if _, mood := r.headline(); mood == calm || len(r.Notes) != 1 {
		t.Errorf("the tone is %s, with notes %q", mood, r.Notes)
	}
}

func TestAFloodHidesNoDenialAndNoUpload(t *testing.T) {
	var events []event.Event
	flood := func(prefix string) {
		for i := range maxHosts + 1 {
			events = append(events, decided(event.Audit, fmt.Sprint(prefix, i, ".test"), 443))
		}
	}
	flood("a")
	events = append(events, decided(event.Deny, "denied.test", 443), event.Close{Host: "upload.test", Port: 443, Sent: 1 << 30})
	flood("b")
	r := reportOf(t, logOf(events...))
	if r.Denials[0].Host != "denied.test" || !slices.ContainsFunc(r.Hosts, func(h Host) bool { return h.Sent == 1<<30 }) {
		t.Error("the denial or the upload is missing")
	}
	if len(r.Hosts) > maxHosts || len(r.Denials) != maxDenials+1 || len(r.Notes) != 2 || r.Totals.Audited != 2*(maxHosts+1) {
		t.Errorf("%d hosts, %d denials, notes %q, totals %+v", len(r.Hosts), len(r.Denials), r.Notes, r.Totals)
	}
	if got, _ := r.headline(); got != "1 destination denied, and at least 2,000 destinations would be" {
		t.Errorf("the headline is %q", got)
	}
}

func TestEachStepCountsItsOwnTimes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c clock
		times := rapid.SliceOfN(rapid.Int64Range(0, 1<<44), 1, 50).Draw(t, "milliseconds")
		for _, ms := range times {
			c.reach(time.UnixMilli(ms))
			c.count(time.UnixMilli(ms), Step{Denied: 1})
		}
		line, left := c.timeline(), len(times)
		for _, step := range line.Steps {
			from := step.Start.UnixMilli()
			inside := slices.DeleteFunc(slices.Clone(times), func(ms int64) bool { return ms < from || ms >= from+line.StepMillis })
			if left -= len(inside); step.Denied != int64(len(inside)) {
				t.Fatalf("%+v should count %v", step, inside)
			}
		}
		if left != 0 || len(line.Steps) > maxSteps {
			t.Fatalf("%d times are outside the %d steps", left, len(line.Steps))
		}
	})
}

// Each line names a new host. The log is made as it is read, so the peak memory
// of the process is the report's, and the time includes making it.
func BenchmarkMillionLines(b *testing.B) {
	for b.Loop() {
		log, w := io.Pipe()
		go func() {
			out := bufio.NewWriter(w)
			for i := range 1_000_000 {
				d := decided([]event.Verdict{event.Allow, event.Deny, event.Audit}[i%3], fmt.Sprint("h", i, ".test"), 443)
				d.Needs = d.Host
				_, _ = out.Write(event.Record{Run: "run", Time: epoch().Add(time.Duration(i) * time.Millisecond), Event: d}.Line())
			}
			w.CloseWithError(out.Flush())
		}()
		var tally Tally
		if err := tally.Read("log", log); err != nil {
			b.Fatal(err)
		}
		if err := tally.Report().Write(io.Discard, HTML); err != nil {
			b.Fatal(err)
		}
	}
}
