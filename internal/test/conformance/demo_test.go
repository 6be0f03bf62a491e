//go:build linux

package conformance

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

var demo = flag.Bool("demo", false, "print the session of TestDemo")

// TestDemo is what make demo shows.
func TestDemo(t *testing.T) {
	if *demo {
		t.Setenv("CI", "true") // a skip would print nothing; a failure gives the reason
	}
	allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	var session strings.Builder
	fmt.Fprintf(&session, "Two sites in a private test network, and an ordinary user. The client, probe,\nis a static program that ignores proxy variables.\n\n")
	fetch := func(o *testenv.Origin) testenv.Result {
		url := "https://" + o.Name
		got := setup{user: testenv.Ordinary}.run(t, allow(allowed.Name), probe(t), "get", url)
		fmt.Fprintf(&session, "$ postern run --allow %s -- probe get %s\n%s%s[exit status %d; %s saw %q]\n\n",
			allowed.Name, url, got.Stdout, got.Stderr, got.Status, o.Name, o.Seen())
		return got
	}
	wantClean(t, fetch(allowed), hello(allowed))
	got := fetch(denied)
	wantResult(t, got, 1, "")
	wantContains(t, got.Stderr, "postern: blocked "+denied.Name)
	wantUnknown(t, denied)
	if *demo {
		fmt.Print(session.String())
	}
}
