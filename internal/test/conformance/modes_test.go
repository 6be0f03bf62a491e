//go:build linux

package conformance

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

var printMode = []string{"printenv", "POSTERN_ACTIVE"}

func wantOneLine(t *testing.T, stderr string, mentions ...string) {
	t.Helper()
	if !strings.HasPrefix(stderr, "postern: ") || strings.Count(stderr, "\n") != 1 {
		t.Errorf("want one line from postern, got:\n%s", stderr)
	}
	wantContains(t, stderr, mentions...)
}

// replaceSlirp4netns puts a script in its place, for the calling test only.
func replaceSlirp4netns(t *testing.T, script string) {
	t.Helper()
	testenv.PrivateMounts(t)
	path := writeFile(t, "/run/slirp4netns", "#!/bin/sh\n"+script+"\n")
	must(t, os.Chmod(path, 0o755))
	must(t, unix.Mount(path, testenv.Need(t, "slirp4netns"), "", unix.MS_BIND, ""))
}

func TestDefaultModeEnforces(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		wantClean(t, s.run(t, nil, printMode...), "netns\n")

		o := testenv.NewOrigin(t).HTTP(nil)
		in := enter(t, withEnv(s.command(t, nil, probe(t), "sockets"), "POSTERN_ACTIVE=netns"))
		in.client(t).wantRefused(t, o.IPv4.String(), allDoors...)
		wantUntouched(t, o)
	})
}

func TestVerboseNamesTheMode(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		got := s.run(t, []string{"--verbose"}, printMode...)
		wantResult(t, got, 0, s.mode+"\n")
		wantContains(t, got.Stderr, s.mode)
	})
}

func TestModeProxy(t *testing.T) {
	eachUser(t, "proxy", func(t *testing.T, s setup) {
		allowed, denied, log := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil), tempPath(t, "log")
		in := s.enter(t, "--allow", allowed.Name, "--quiet", "--log", log)
		c := in.client(t)
		c.wantReach(t, allowed, allowed.Name, proxyDoors...)
		c.wantRefused(t, denied.Name, proxyDoors...)
		wantUnknown(t, denied)
		c.wantReach(t, denied, denied.Name, viaTransparent) // what the warning is about
		wantOneLine(t, in.leave().Stderr, "proxy")
		wantStart(t, log, "proxy", false)
	})
}

func TestModeOff(t *testing.T) {
	const script = `echo "$HTTPS_PROXY"; "$0" get "$1"; exit 9`
	eachUser(t, "", func(t *testing.T, s setup) {
		o, log := testenv.NewOrigin(t).HTTP(nil), tempPath(t, "log")
		cmd := s.command(t, []string{"--quiet", "--log", log}, "sh", "-c", script, probe(t), "https://"+o.Name)
		got := testenv.Run(t, withEnv(cmd, "POSTERN_MODE=off", "HTTPS_PROXY=http://outer.test:1"))
		wantResult(t, got, 9, "http://outer.test:1\n"+hello(o))
		wantOneLine(t, got.Stderr, "off")
		wantStart(t, log, "off", false)
	})
}

func TestFirstModeThatWorksRuns(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		s.mode = "slirp,netns,off"
		wantClean(t, s.run(t, nil, printMode...), "slirp\n")

		replaceSlirp4netns(t, "exit 1")
		log := tempPath(t, "log")
		got := s.run(t, []string{"--quiet", "--log", log}, printMode...)
		wantResult(t, got, 0, "netns\n")
		wantOneLine(t, got.Stderr, "slirp4netns", "netns")
		wantContains(t, string(wantStart(t, log, "netns", true).Skipped), "slirp")
	})
}

func TestHostWithoutNamespaces(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		s.mode = "netns,slirp"
		wantFailure(t, testenv.Run(t, s.without(t, "namespaces", nil, "echo", "ran")),
			"netns", "slirp", "operation not permitted", "seccomp filter", "POSTERN_MODE=")

		s.mode = "netns,slirp,proxy"
		got := testenv.Run(t, s.without(t, "namespaces", []string{"--quiet"}, printMode...))
		wantResult(t, got, 0, "proxy\n")
		wantOneLine(t, got.Stderr, "proxy", "operation not permitted")
	})
}

func TestAutoNeverRunsUnenforced(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		got := testenv.Run(t, s.without(t, "namespaces", nil, probe(t), "get", "http://"+o.IPv4.String()))
		if got.Status != 125 && !strings.Contains(got.Stderr, "postern: blocked") {
			t.Errorf("want a failure to start or a denial, got %v", got)
		}
		wantUntouched(t, o)
	})
}

func TestSetupDeadline(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		replaceSlirp4netns(t, "exec sleep 600")
		wantFailure(t, s.run(t, []string{"--setup-timeout", "1s"}, "echo", "ran"), "slirp", "--setup-timeout")
	})
}

func TestSlirpWithoutTun(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		must(t, unix.Mount("tmpfs", "/dev/net", "tmpfs", 0, "mode=755"))
		wantFailure(t, s.run(t, nil, "echo", "ran"), "/dev/net/tun")
	})
}
