package allowlist

import (
	"flag"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults only: -rapid.seed and -rapid.checks still explore further.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// The alphabets are small so that rules and destinations often meet.
var (
	genName = rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab", "a-b"}), 1, 3).Draw(t, "labels"), ".")
	})
	genAddr  = rapid.SampledFrom([]string{"203.0.113.1", "203.0.113.130", "198.51.100.1", "10.1.2.3", "127.0.0.1", "169.254.0.9"})
	genPorts = rapid.SampledFrom([]string{"", "", ":22", ":443", ":20-80", ":*"})
	genRule  = rapid.Custom(func(t *rapid.T) string {
		name, addr := genName.Draw(t, "name"), genAddr.Draw(t, "addr")
		bits := rapid.SampledFrom([]string{"/0", "/7", "/8", "/16", "/25"}).Draw(t, "bits")
		forms := []string{name, "*." + name, "." + name, "a*." + name, "*b." + name, "*", addr, addr + bits}
		return rapid.SampledFrom(forms).Draw(t, "host") + genPorts.Draw(t, "ports")
	})
	genRules = rapid.SliceOfN(genRule, 0, 6)
	genPort  = rapid.SampledFrom([]uint16{19, 20, 22, 80, 81, 443, 65535})
)

func drawDest(t *rapid.T) Dest {
	d, err := NewDest(rapid.OneOf(genName, genAddr).Draw(t, "host"), genPort.Draw(t, "port"))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func listOf(t *testing.T, allow, deny []string) *List {
	return New(Options{Allow: mustRules(t, strings.Join(allow, " ")), Deny: mustRules(t, strings.Join(deny, " "))})
}

func TestNormalisingTwiceChangesNothing(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"a", "B", "ü", "Ü", "ß", "İ", "\u00ad", "。", ".", "-", "_", "xn--", "xn--bcher-kva", "１", "1", "127.0.0.1", "0x", "::", "::ffff:", "64:ff9b::", "ａ",
	})
	valid := 0
	rapid.Check(t, func(t *rapid.T) {
		host := strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "pieces"), "")
		once, err := NewDest(host, 443)
		if err != nil {
			return
		}
		valid++
		if twice, err := ParseDest(once.String()); err != nil || twice != once {
			t.Fatalf("%q became %v, then %v (%v)", host, once, twice, err)
		}
	})
	if valid == 0 {
		t.Error("no valid host was generated")
	}
}

func TestADenyNeverWidensAccess(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		allow, deny, d := genRules.Draw(rt, "allow"), genRules.Draw(rt, "deny"), drawDest(rt)
		addr := netip.MustParseAddr(genAddr.Draw(rt, "resolved"))
		before, after := listOf(t, allow, deny), listOf(t, allow, append(deny, genRule.Draw(rt, "extra")))
		lookup := Dest{name: d.name}
		if after.Decide(d).Allowed && !before.Decide(d).Allowed ||
			after.Decide(lookup).Allowed && !before.Decide(lookup).Allowed ||
			after.DecideResolved(d, addr).Allowed && !before.DecideResolved(d, addr).Allowed {
			rt.Fatalf("a further deny opened %v", d)
		}
	})
}

func TestTheSuggestedRuleAllows(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		allow, deny, d := genRules.Draw(rt, "allow"), genRules.Draw(rt, "deny"), drawDest(rt)
		got := listOf(t, allow, deny).Decide(d)
		if !got.Allowed && got.Reason != DenyRule && !listOf(t, append(allow, got.Needs), deny).Decide(d).Allowed {
			rt.Fatalf("%q does not allow %v", got.Needs, d)
		}
	})
}

func TestAgreesWithANaiveMatcher(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		allow, deny, d := genRules.Draw(rt, "allow"), genRules.Draw(rt, "deny"), drawDest(rt)
		want := slices.ContainsFunc(allow, func(r string) bool { return naiveMatch(r, d, true) }) &&
			!slices.ContainsFunc(deny, func(r string) bool { return naiveMatch(r, d, false) })
		l := listOf(t, allow, deny)
		if got := l.Decide(d); got.Allowed != want {
			rt.Fatalf("%v: got %+v", d, got)
		}
		if want && d.name != "" && !l.Decide(Dest{name: d.name}).Allowed {
			rt.Fatalf("%v is allowed and its lookup is not", d)
		}
	})
}

// naiveMatch works on the rule's text and shares no code with the index.
func naiveMatch(rule string, d Dest, allow bool) bool {
	host, ports, _ := strings.Cut(rule, ":")
	port := int(d.port)
	switch {
	case ports == "" && allow && port != 80 && port != 443,
		ports == "20-80" && (port < 20 || port > 80),
		(ports == "22" || ports == "443") && ports != strconv.Itoa(port):
		return false
	}
	if d.addr.IsValid() {
		if host == "*" {
			return !allow || d.addr.IsGlobalUnicast() && !d.addr.IsPrivate()
		}
		p, err := netip.ParsePrefix(host)
		if err != nil {
			return host == d.Host()
		}
		tooWide := d.addr.IsLoopback() && p.Bits() < 8 || d.addr.IsLinkLocalUnicast() && p.Bits() < 16
		return p.Contains(d.addr) && (!allow || !tooWide)
	}
	pattern := regexp.QuoteMeta(host)
	switch {
	case host == "*":
		return true
	case strings.HasPrefix(host, "*."):
		pattern = ".+" + pattern[2:]
	case strings.HasPrefix(host, "."):
		pattern = `(.+\.)?` + pattern[2:]
	default:
		pattern = strings.ReplaceAll(pattern, `\*`, `[^.]*`)
	}
	return regexp.MustCompile("^" + pattern + "$").MatchString(d.name)
}
