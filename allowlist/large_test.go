package allowlist

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func numbered(t *testing.T, n int, text func(i int) string) []Rule {
	rules := make([]Rule, n)
	for i := range rules {
		var err error
		if rules[i], err = ParseRule(text(i)); err != nil {
			t.Fatal(err)
		}
	}
	return rules
}

func TestRequestRulesHoldWhetherCompiledOrNot(t *testing.T) {
	long := strings.Repeat("x", 1024)
	n := 2 * maxCompiledText / len(long)
	denies := numbered(t, n, func(i int) string { return fmt.Sprintf("GET h%d.test/%s/*", i, long) })
	l := New(Options{Allow: numbered(t, 1, func(int) string { return "*.test" }), Deny: denies})
	for _, i := range []int{0, n - 1} {
		d, _ := NewDest(fmt.Sprintf("h%d.test", i), 443)
		if got := l.DecideRequest(d, "GET", "/"+long+"/a"); got.Allowed || got.Rule != denies[i] {
			t.Errorf("rule %d does not deny", i)
		}
		if !l.DecideRequest(d, "PUT", "/"+long+"/a").Allowed || !l.DecideRequest(d, "GET", "/a").Allowed {
			t.Errorf("rule %d denies too much", i)
		}
	}
}

func TestALongTableOfAddressesStillCoversTheRules(t *testing.T) {
	l := New(Options{Allow: numbered(t, maxAddressSpans, func(i int) string { return fmt.Sprintf("2001:db8::%x", i) })})
	table := l.Addresses()
	covers := func(s Span) bool {
		return s.Allowed && s.Prefix.Contains(netip.MustParseAddr("2001:db8::ffff")) && s.First <= 443 && 443 <= s.Last
	}
	if len(table) > maxAddressSpans || !slices.ContainsFunc(table, covers) {
		t.Errorf("got %d spans", len(table))
	}
}

func TestKernelSpans(t *testing.T) {
	texts := []string{"localhost:1", "a.test", "203.0.113.1", "udp://203.0.113.2:53"}
	rules := numbered(t, len(texts), func(i int) string { return texts[i] })
	for n, want := range map[int]int{3: 2, 4: 4} {
		if got := New(Options{Allow: rules[:n], Deny: rules[1:3]}).KernelSpans(); got != want {
			t.Errorf("%v: got %d, want %d", rules[:n], got, want)
		}
	}
}
