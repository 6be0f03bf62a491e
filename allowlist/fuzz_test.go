package allowlist

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func FuzzRule(f *testing.F) {
	for _, seed := range [][2]string{
		{"a.test", "A.test.:443"}, {"*.a.test:1-99", "b.a.test:22"}, {"b-*.test", "b-1.test:80"}, {"https://bücher.test/", "xn--bcher-kva.test:443"},
		{"203.0.113.0/24:*", "[::ffff:203.0.113.1]:1"}, {"[2001:db8::/32]:22", "[2001:db8::1]:22"}, {"udp://203.0.113.5:123", "203.0.113.5:123"},
		{"GET|HEAD a.test/x/**", "a.test:443"}, {"localhost:5432", "127.0.0.1:5432"}, {"*", "0x7f.1:80"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, hostport string) {
		d, destErr := ParseDest(hostport)
		if again, err := ParseDest(d.String()); destErr == nil && (err != nil || again != d) {
			t.Fatalf("%v is read again as %v, %v", d, again, err)
		}
		if strings.ContainsFunc(d.Host(), func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`/\@%`, r) }) {
			t.Fatalf("the host is %q", d.Host())
		}
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if _, err := ParseRule(rule.String()); err != nil {
			t.Fatalf("%q is not read again: %v", rule, err)
		}
		rules := []Rule{rule}
		decision := New(Options{Allow: rules}).Decide(d)
		if decision.Allowed && destErr != nil {
			t.Fatal("the zero Dest is allowed")
		}
		if both := New(Options{Allow: rules, Deny: rules}); both.DecideRequest(d, "GET", "/x").Allowed || both.DecideDatagram(d).Allowed {
			t.Fatalf("%q allows %v and does not deny it", rule, d)
		}
		if decision.Needs != "" {
			needed, err := ParseRule(decision.Needs)
			if err != nil || !New(Options{Allow: append(rules, needed)}).Decide(d).Allowed {
				t.Fatalf("the advice %q does not allow %v: %v", decision.Needs, d, err)
			}
		}
	})
}

// However an origin decodes and cleans a path, it stays where the rules put it.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/pub/a", "/pub/../key", "/pub/%2e%2e/key", "/pub/%252e%252e/x", "/pub/..;/x", "/pub/a%2fb", "/pub//key/", "/PUB/Key./x", `/pub/..\x`, "/pub/key/a"} {
		f.Add("/pub/*/b**", seed)
	}
	list, d := requestList(f, "a.test/pub/**", "a.test/pub/key/**"), mustDest(f, "a.test:443")
	f.Fuzz(func(t *testing.T, pattern, raw string) {
		if rule, err := ParseRule("a.test/" + strings.TrimPrefix(pattern, "/")); err == nil {
			if rules := []Rule{rule}; New(Options{Allow: rules, Deny: rules}).DecideRequest(d, "GET", raw).Allowed {
				t.Fatalf("%q allows %q and does not deny it", rule, raw)
			}
		}
		if !list.DecideRequest(d, "GET", raw).Allowed {
			return
		}
		for reading, decodings := raw, 0; decodings <= 2; decodings++ {
			clean := path.Clean(strings.ReplaceAll(reading, `\`, "/")) + "/"
			if decodings > 0 && !strings.HasPrefix(clean, "/pub/") || strings.HasPrefix(strings.ToLower(clean), "/pub/key/") {
				t.Fatalf("%q is allowed, and may be read as %q", raw, clean)
			}
			var err error
			if reading, err = url.PathUnescape(reading); err != nil {
				return
			}
		}
	})
}
