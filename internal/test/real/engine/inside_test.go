//go:build real && linux

package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/real/expect"
	"github.com/postern/postern/testenv"
)

// defaultMode is where auto lands under each engine's own seccomp profile.
var defaultMode = map[string]string{"docker": "seccomp", "podman": "netns"}

func TestEnforcesUnderTheDefaultProfile(t *testing.T) {
	eachContainer(t, func(t *testing.T, c container) {
		mode := defaultMode[c.engine.Name]
		t.Run("direct", func(t *testing.T) { wantEnforced(t, c, mode, nil) })
		t.Run("outer proxy", func(t *testing.T) {
			wantEnforced(t, c, mode, testenv.NewProxy(t, testenv.ProxyConfig{User: "staff", Password: "sesame"}))
		})
	})
}

// tryEveryWay takes an allowed name, a denied name and its address. It asks for
// each with and without the proxy variables.
const tryEveryWay = `
echo "$POSTERN_ACTIVE"
for host; do
	curl -fsS --max-time 20 "https://$host/" || echo refused
	curl -fsS --max-time 20 --noproxy '*' "https://$host/" || echo refused
done`

// wantEnforced demands that auto lands in mode, and lets one origin through and
// no other. outer may be nil.
func wantEnforced(t *testing.T, c container, mode string, outer *testenv.Proxy) {
	t.Helper()
	testenv.Need(t, "curl")
	c = c.with("--env=CURL_CA_BUNDLE=/etc/ca.pem")
	var options []testenv.Option
	if outer != nil {
		c = c.with("--env=HTTPS_PROXY=" + outer.URL)
		options = append(options, testenv.Unlisted) // so that only the outer proxy leads to it
	}
	allowed := testenv.NewOrigin(t, options...).HTTP(nil)
	denied := testenv.NewOrigin(t).HTTP(nil)
	address := denied.IPv4.String()

	got := c.run(t, "postern", "run", "--allow", allowed.Name, "--", "sh", "-c", tryEveryWay, "sh", allowed.Name, denied.Name, address)
	expect.Result(t, got, 0, mode+"\n"+strings.Repeat(expect.Hello(allowed), 2)+strings.Repeat("refused\n", 4))
	expect.Contains(t, got.Stderr, "postern: blocked "+denied.Name, "postern: blocked "+address)
	if fell := strings.Contains(got.Stderr, "postern: running in mode "+mode); fell != (mode != "netns") {
		t.Errorf("a fall from netns, and nothing else, must be announced: %v", got)
	}
	if seen := slices.Concat(denied.Seen(), testenv.Lookups(denied.Name)); len(seen) > 0 {
		t.Errorf("%s was reached or looked up: %q", denied.Name, seen)
	}
	if outer != nil {
		if seen := slices.Compact(outer.Seen()); !slices.Equal(seen, []string{"CONNECT " + allowed.Name + ":443"}) {
			t.Errorf("the outer proxy saw %q", seen)
		}
	}

	// It was postern that refused, and not the container's network.
	expect.Result(t, c.run(t, "curl", "-fsS", "--noproxy", "*", "https://"+address+"/"), 0, expect.Hello(denied))
}

func TestDoctorNamesTheEngine(t *testing.T) {
	eachContainer(t, func(t *testing.T, c container) {
		name := c.engine.Name
		outer := testenv.NewProxy(t, testenv.ProxyConfig{User: "staff", Password: "sesame"})
		got := c.with("--env=HTTPS_PROXY="+outer.URL).run(t, "postern", "doctor")
		if got.Status != 0 || strings.Contains(got.Stdout, "sesame") {
			t.Errorf("want exit status 0 and no password, got %v", got)
		}
		words := strings.Join(strings.Fields(got.Stdout), " ")
		expect.Contains(t, words, "container "+name, "outer seccomp a filter is active", "seccomp works",
			"postern can enforce here: auto runs in mode "+defaultMode[name], outer.Addr, "Basic")
		if name == "docker" {
			expect.Contains(t, words, "netns, slirp fails at making the namespaces", "inside docker", profileRemedy)
		}
	})
}
