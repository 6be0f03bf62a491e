package fromproxy

import (
	"encoding/json"
	"testing"

	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/proxy"
)

// A conversion ignores the tags, so the compiler does not see those differ.
func TestPublicEventsAreThoseOfTheLog(t *testing.T) {
	for public, want := range map[proxy.Event]event.Event{
		proxy.Decision{Verdict: proxy.VerdictAllow, Via: proxy.ViaHTTP}:   event.Decision{Verdict: event.Allow, Via: event.HTTP},
		proxy.Decision{Verdict: proxy.VerdictDeny, Via: proxy.ViaConnect}: event.Decision{Verdict: event.Deny, Via: event.Connect},
		proxy.Decision{Verdict: proxy.VerdictAudit, Via: proxy.ViaSOCKS5}: event.Decision{Verdict: event.Audit, Via: event.SOCKS5},
		proxy.Decision{Via: proxy.ViaTransparent, UDP: true, Needs: "n"}:  event.Decision{Via: event.Transparent, UDP: true, Needs: "n"},
		proxy.Decision{Via: proxy.ViaDNS, Method: "GET", Path: "/"}:       event.Decision{Via: event.DNS, Method: "GET", Path: "/"},
		proxy.Close{}:                           event.Close{},
		proxy.Close{Outer: true, Notable: true}: event.Close{Outer: true, Notable: true},
	} {
		if got := Event(public); got != want || public.Kind() != want.Kind() {
			t.Errorf("%#v became %#v", public, got)
		}
		got, _ := json.Marshal(public)
		logged, _ := json.Marshal(want)
		if string(got) != string(logged) {
			t.Errorf("an embedder marshals %s, and the log has %s", got, logged)
		}
	}
}
