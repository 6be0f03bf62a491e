//go:build linux

package conformance

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

func (s setup) tool(t *testing.T, args ...string) testenv.Result {
	t.Helper()
	return testenv.Run(t, s.user.Command(t, testenv.Postern(t), args...))
}

func TestLivePolicyOnAnInspectedHost(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, socket := streamingOrigin(t), tempPath(t, "ctl")
		below := "below." + o.Name
		c := route{setup: s}.trusting(t, append(allow("GET "+o.Name+"/events", below), "--control", socket)...)
		change := func(verb, rule string) {
			t.Helper()
			if got := s.tool(t, "ctl", socket, verb, rule); got.Status != 0 {
				t.Fatal(got)
			}
		}
		h1, h2 := c.web(t, viaConnect, 1), c.web(t, viaTransparent, 2)
		var streams []io.Reader
		for version, host := range []string{below, o.Name, o.Name} { // the first is a tunnel
			web := h1
			if version == 2 {
				web = h2
			}
			response, err := web.Get("https://" + host + "/events")
			must(t, err)
			defer response.Body.Close()
			wantNext(t, response.Body, "data: 1\n\n")
			streams = append(streams, response.Body)
		}
		fetchWith(t, h2, 403, "GET", "https://"+o.Name+"/new")
		change("allow", "GET "+o.Name+"/new")
		change("deny", "."+o.Name+"/events")
		for i, stream := range streams {
			if _, err := io.ReadAll(stream); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("stream %d was not cut: %v", i, err)
			}
		}
		fetchWith(t, h2, 200, "GET", "https://"+o.Name+"/new")
		fetchWith(t, h1, 403, "GET", "https://"+below+"/events")
		wantRequests(t, o, "GET "+below+"/events", "GET /events", "GET /events", "GET /new")

		got := s.tool(t, "ctl", socket, "allow", "GET elsewhere.test/x")
		wantContains(t, got.Stderr, "cannot be inspected from now on")
	})
}

func TestAuditLearnAndReportWithRequestRules(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		o, log, list := testenv.NewOrigin(t).HTTP(nil), tempPath(t, "log"), tempPath(t, "list")
		flags := []string{"--allow", "GET " + o.Name + "/ok", "--deny", "PUT|DELETE " + o.Name + "/**"}
		command := []string{"sh", "-c", `curl -sf "$0/ok?hush" "$0/a,b?hush"; curl -sf -X PUT "$0/ok" || echo refused`, "https://" + o.Name}
		output, needs := hello(o)+hello(o)+"refused\n", "GET "+o.Name+"/a%2Cb"

		got := s.learn(t, list, append(flags, "--log", log), command...)
		wantResult(t, got, 0, output)
		wantContains(t, got.Stderr, "would block GET "+o.Name+":443/a,b", "blocked PUT "+o.Name+":443/ok")
		wantContains(t, readFile(t, log), `"method":"GET","path":"/ok"`, `"method":"PUT"`)
		wantContains(t, readFile(t, list), "\n"+needs, "# not learned: "+o.Name+":443/ok was blocked for PUT")
		report := s.tool(t, "report", log).Stdout
		wantContains(t, report, "PUT "+o.Name+":443/ok", "--allow '"+needs+"'", "--deny 'PUT|DELETE "+o.Name+"/**'")
		wantAbsent(t, got.Stderr+readFile(t, log)+readFile(t, list)+report, "hush")

		wantResult(t, s.run(t, append(flags, "--allow-file", list), command...), 0, output)
		wantAbsent(t, strings.Join(o.Seen(), "\n"), "PUT")
	})
}

func TestCheckExplainsRequests(t *testing.T) {
	t.Parallel()
	got := setup{user: testenv.Ordinary}.tool(t, "check", "--allow", "GET a.test/x/**", "https://a.test/x/1?q#f", "POST https://a.test/x/1", "GET a.test/x/../y")
	wantResult(t, got, 1, `allow GET a.test:443/x/1 (rule GET a.test/x/**)
deny POST a.test:443/x/1 (no rule); to allow it: --allow 'POST a.test/x/1'
deny GET a.test:443/x/../y (ambiguous request: a path cannot hold a dot segment or an empty one)
`)
}
