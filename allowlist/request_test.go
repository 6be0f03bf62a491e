package allowlist

import (
	"net/netip"
	"strings"
	"testing"
)

// requestList takes rules separated by commas.
func requestList(t testing.TB, allow, deny string) *List {
	t.Helper()
	parse := func(texts string) (rules []Rule) {
		for text := range strings.FieldsFuncSeq(texts, func(r rune) bool { return r == ',' }) {
			r, err := ParseRule(text)
			if err != nil {
				t.Fatal(err)
			}
			rules = append(rules, r)
		}
		return rules
	}
	return New(Options{Allow: parse(allow), Deny: parse(deny)})
}

func TestDecideRequest(t *testing.T) {
	for _, c := range []struct{ allow, deny, allowed, denied string }{
		{"GET|HEAD a.test/repos/acme/**", "",
			"GET /repos/acme/,HEAD /repos/acme/x/y.z,GET /repos/%61cme/x,GET /repos/acme/a%2fb,GET /repos/acme/x;v=1",
			"POST /repos/acme/x,get /repos/acme/x,GET /repos/acme,GET /repos/acme2/x,GET /repos/ACME/x,GET /repos%2facme/x," +
				"GET /repos/acme/../x,GET /repos/acme/%2e%2E/x,GET /repos/acme/..%2fx,GET /repos/acme/%252e%252e/x,GET /repos/acme/..;/x," +
				`GET /repos/acme/./x,GET /repos/acme/x\y,GET /repos/acme/x%5cy,GET /repos/acme//x,GET /repos/acme/%00,GET /repos/acme/%c0%ae,` +
				"GET /repos/acme/%,GET /repos/acme/x#y,GET *"},
		{"a.test/acme/*", "", "PUT /acme/x,GET /acme/", "GET /acme/x/y,GET /acme/x/,GET /acme/x%2fy"},
		{"a.test/*.json", "", "GET /a.json", "GET /secret;.json,GET /secret .json,GET /a/b.json"},
		{"a.test/@scope%2fname,a.test/@all%2F*", "", "GET /@scope%2Fname,GET /%40scope%2fname,GET /@all%2fx", "GET /@scope/name,GET /@scope%2fother"},
		{"a.test/%2a", "", "GET /*", "GET /x"},
		{"GET a.test", "", "GET /,GET /any/thing", "POST /"},
		{"GET https://a.test/", "", "GET /", "GET /x"},
		{"a.test", "POST|PUT a.test/admin/**", "GET /admin/x,POST /administer",
			"POST /admin/x,post /admin/x,PUT /admin,POST /ADMIN/x,POST /%61dmin/x,POST /%2561dmin/x,POST /admin%2fx,POST /admin;a/x,POST /admin./x,POST //admin/x"},
		{"a.test/**", "a.test/secret", "GET /secrets", "GET /secret,GET /secret/"},
		{"*.test/x", "a.test", "", "GET /x"},
	} {
		l := requestList(t, c.allow, c.deny)
		for want, requests := range map[bool]string{true: c.allowed, false: c.denied} {
			for request := range strings.FieldsFuncSeq(requests, func(r rune) bool { return r == ',' }) {
				method, path, _ := strings.Cut(request, " ")
				d := mustDest(t, "a.test:443")
				got := l.DecideRequest(d, method, path)
				if got.Allowed != want {
					t.Errorf("allow %q, deny %q: %s: %+v", c.allow, c.deny, request, got)
				}
				if got.Needs != "" && !requestList(t, got.Needs, "").DecideRequest(d, method, path).Allowed {
					t.Errorf("%q does not allow %s", got.Needs, request)
				}
			}
		}
	}
}

func TestInspects(t *testing.T) {
	for _, c := range []struct {
		allow, deny, dest string
		want              bool
	}{
		{"a.test/x", "", "a.test:443", true},
		{"a.test/x,b.test", "", "b.test:443", false},
		{"a.test/x,a.test", "", "a.test:443", false},
		{"a.test/x,a.test:22", "", "a.test:22", false},
		{"*", "POST *.test/x", "a.test:443", true},
		{"localhost:*", "127.0.0.1:81/x", "[::1]:81", true},
		{"203.0.113.7/api/*", "", "203.0.113.7:443", true},
		{"[2001:db8::1]:81/1", "", "[2001:db8::1]:81", true},
	} {
		l, d := requestList(t, c.allow, c.deny), mustDest(t, c.dest)
		if l.Inspects(d) != c.want || !l.Decide(d).Allowed {
			t.Errorf("%+v", c)
		}
	}
}

func TestInspectedHostIsNotReachedByAnotherWay(t *testing.T) {
	l := requestList(t, "a.test/x,b.test,203.0.113.9,*.c.test:*,GET localhost:81", "")
	for _, dest := range []string{"b.test:443", "203.0.113.9:443"} {
		if l.DecideOpening(mustDest(t, dest), mustDest(t, "a.test:443")).Allowed {
			t.Errorf("a.test was allowed inside a tunnel to %s", dest)
		}
	}
	if l.DecideResolved(mustDest(t, "x.c.test:81"), netip.MustParseAddr("127.0.0.1")).Allowed {
		t.Error("a request rule opened its address to a tunnel")
	}
}

func TestBadRequestRules(t *testing.T) {
	for _, text := range []string{
		"get a.test", "GET| a.test", "GET  POST a.test", "a.test/", "a.test/x?y", "a.test/../x", "a.test//x", "a.test/%zz",
		"GET *", "*/x", "x-*/y", "GET udp://203.0.113.5:1", "10.0.0.0/8x", "a.test b.test",
	} {
		if r, err := ParseRule(text); err == nil {
			t.Errorf("%q parsed as %+v", text, r)
		}
	}
}
