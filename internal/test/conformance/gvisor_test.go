//go:build linux

package conformance

import (
	"net/http"
	"os/exec"
	"strconv"
	"testing"

	"github.com/postern/postern/testenv"
)

// inGVisor returns argv as a command of user inside real gVisor, with no network.
func inGVisor(t *testing.T, user testenv.User, argv ...string) *exec.Cmd {
	t.Helper()
	testenv.NeedRoot(t)
	id := strconv.Itoa(int(user))
	return testenv.Root.Command(t, "runsc", append([]string{
		"--root=" + testenv.TempDir(t), "--ignore-cgroups", "--network=none", "do",
		testenv.Need(t, "setpriv"), "--reuid=" + id, "--regid=" + id, "--clear-groups",
	}, argv...)...)
}

func TestGVisorIsRefusedAndNamed(t *testing.T) {
	for _, route := range []string{"direct", "chained"} {
		t.Run(route, func(t *testing.T) {
			eachUser(t, "", func(t *testing.T, s setup) {
				cmd := inGVisor(t, s.user, s.argv(t, []string{"--setup-timeout", "1h"}, "echo", "ran")...)
				if route == "chained" {
					withEnv(cmd, "HTTPS_PROXY="+testenv.NewProxy(t, testenv.ProxyConfig{}).URL)
				}
				wantFailure(t, testenv.Run(t, cmd),
					"netns, slirp: ", "seccomp: ", "cause: this is gVisor", "POSTERN_MODE=proxy", "POSTERN_MODE=off")
			})
		})
	}
}

func TestGVisorFallsToModeProxyIfListed(t *testing.T) {
	eachUser(t, "auto,proxy", func(t *testing.T, s setup) {
		const script = `echo "$POSTERN_ACTIVE"; "$0" -s -o /dev/null -w '%{http_code}' http://denied.test`
		argv := s.argv(t, []string{"--quiet", "--setup-timeout", "1h"}, "sh", "-c", script, testenv.Need(t, "curl"))
		got := testenv.Run(t, inGVisor(t, s.user, argv...))
		wantResult(t, got, 0, "proxy\n403")
		wantOneLine(t, got.Stderr, "running in mode proxy", "not enforced")
	})
}

func TestGVisorHidesTheHostsLoopback(t *testing.T) {
	eachUser(t, "proxy", func(t *testing.T, s setup) {
		port := newPort()
		go http.Serve(listen(t, "tcp", "127.0.0.1:"+port), http.NotFoundHandler()) //nolint:errcheck // until the listener closes
		argv := s.argv(t, allow("localhost:"+port),
			testenv.Need(t, "curl"), "-s", "-o", "/dev/null", "-w", "%{http_code}", "--noproxy", "", "http://localhost:"+port)
		got := testenv.Run(t, inGVisor(t, s.user, argv...))
		wantResult(t, got, 0, "502")
		wantContains(t, got.Stderr, "localhost:"+port, "gVisor", "loopback")
	})
}

func TestGVisorDoctor(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		report := readDiagnosis(t, testenv.Run(t, inGVisor(t, s.user, doctorArgv(t, "--json")...)), 1)
		if !report.Host.GVisor {
			t.Errorf("gVisor went unnoticed: %+v", report.Host)
		}
		for _, m := range report.wantWorking(t) {
			wantContains(t, m.Cause, "gVisor")
		}
	})
}
