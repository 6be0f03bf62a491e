//go:build linux

package conformance

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// diagnosis repeats the fields of doctor --json, so that a renamed one fails a test.
type diagnosis struct {
	V        int
	Enforced bool
	Auto     string
	Host     struct {
		OS, Kernel   string
		GVisor       bool
		OuterSeccomp bool     `json:"outer_seccomp"`
		OuterPostern string   `json:"outer_postern"`
		AppArmor     bool     `json:"apparmor_restricts_userns"`
		ZeroSysctls  []string `json:"zero_sysctls"`
		LandlockABI  *int     `json:"landlock_abi"`
	}
	Modes   []modeDiagnosis
	Proxies []struct {
		URL, Error string
		Reachable  bool
		Schemes    []string `json:"auth_schemes"`
		Fixes      []string
	} `json:"outer_proxies"`
}

type modeDiagnosis struct {
	Mode, Step, Error, Cause string
	Works, Uncaptured        bool
	Fixes                    []string
}

// doctorArgv sets a time-out that no test could wait for. A later flag replaces it.
func doctorArgv(t *testing.T, flags ...string) []string {
	return append([]string{testenv.Postern(t), "doctor", "--setup-timeout", "1h"}, flags...)
}

func (h hostileHost) doctor(t *testing.T, user testenv.User, flags ...string) testenv.Result {
	t.Helper()
	return testenv.Run(t, h.command(t, user, doctorArgv(t, flags...)...))
}

func readDiagnosis(t *testing.T, got testenv.Result, status int) (d diagnosis) {
	t.Helper()
	err := json.Unmarshal([]byte(got.Stdout), &d)
	if err != nil || got.Status != status || got.Stderr != "" || d.V != 1 || d.Enforced != (status == 0) || len(d.Modes) != 3 {
		t.Fatalf("want a report and exit status %d, got %v (%v)", status, got, err)
	}
	return d
}

// wantWorking demands that just these modes work, and returns the others.
func (d diagnosis) wantWorking(t *testing.T, modes ...string) (failed []modeDiagnosis) {
	t.Helper()
	for _, m := range d.Modes {
		if m.Works != slices.Contains(modes, m.Mode) || !m.Works && (m.Step == "" || m.Error == "") {
			t.Errorf("want only %q to work, and a reason for the others; got %+v", modes, m)
		}
		if !m.Works {
			failed = append(failed, m)
		}
	}
	return failed
}

func (m modeDiagnosis) String() string {
	return strings.Join(append([]string{m.Mode, m.Step, m.Error, m.Cause}, m.Fixes...), "\n")
}

func TestDoctorOnAFriendlyHost(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		d := readDiagnosis(t, hostWith("").doctor(t, s.user, "--json"), 0)
		d.wantWorking(t, "netns", "slirp", "seccomp")
		if h := d.Host; d.Auto != "netns" || h.OS != "linux" || h.Kernel == "" || h.GVisor || h.LandlockABI == nil || len(d.Proxies) > 0 {
			t.Errorf("got %+v", d)
		}

		got := testenv.Run(t, withEnv(hostWith("").command(t, s.user, doctorArgv(t)...), "POSTERN_MODE=off"))
		wantContains(t, got.Stdout, "  slirp          works\n", "auto runs in mode netns", "replace auto with: off", "connections go direct")
	})
}

func TestDoctorOnHostileHosts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		host     hostileHost
		timeout  string
		working  []string
		mentions []string // of the first mode that fails
	}{
		{"docker", hostWith("docker", procLikeDocker), "1h", []string{"seccomp"}, []string{saysEPERM, saysFilter, "seccomp profile"}},
		{"killed", hostWith("namespaces-kill-process"), "1h", []string{"seccomp"}, []string{"SIGSYS", saysFilter}},
		{"ubuntu", hostWith("landlocked", sysctlLikeUbuntu), "1h", []string{"seccomp"}, []string{"AppArmor", "contrib/apparmor/postern"}},
		{"limit", hostWith("zero=max_user_namespaces"), "1h", []string{"seccomp"}, []string{"sysctl -w user.max_user_namespaces="}},
		{"no tun", hostWith("", tunGone), "1h", []string{"netns", "seccomp"}, []string{"/dev/net/tun is missing"}},
		{"no Landlock", hostWith("landlock-enosys"), "1h", []string{"netns", "slirp"}, []string{"Landlock"}},
		{"slirp hangs", hostWith("", programsRun(slirpProgram, "exec sleep 600")), stallToFall, []string{"netns", "seccomp"}, []string{saysDeadline}},
		{"stalled", hostWith("namespaces-unanswered"), stallToFailure, nil, []string{saysDeadline, saysFilter}},
		{"nothing", hostWith("namespaces-eperm,filters-eperm"), "1h", nil, []string{saysEPERM, saysFilter}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			needMode(t, "slirp")
			status, auto := 1, ""
			if len(c.working) > 0 {
				status, auto = 0, c.working[0]
			}
			d := readDiagnosis(t, c.host.doctor(t, testenv.Ordinary, "--json", "--setup-timeout", c.timeout), status)
			if failed := d.wantWorking(t, c.working...); len(failed) > 0 {
				wantContains(t, failed[0].String(), c.mentions...)
			}
			if d.Auto != auto {
				t.Errorf("auto ended in %q, want %q", d.Auto, auto)
			}
		})
	}
}

func TestDoctorForPeopleWhenNothingWorks(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		got := hostWith("namespaces-eperm,filters-eperm").doctor(t, s.user)
		if got.Status != 1 {
			t.Errorf("want exit status 1, got %v", got)
		}
		wantContains(t, got.Stdout, "outer seccomp", "netns, slirp   fails at "+saysClone, "cause: ", "no enforcing mode works", "POSTERN_MODE=off")
	})
}

func TestDoctorTellsOfLostCapture(t *testing.T) {
	eachUser(t, "slirp", func(t *testing.T, s setup) {
		netns := readDiagnosis(t, hostWith("no-nftables").doctor(t, s.user, "--json"), 0).Modes[0]
		if !netns.Works || !netns.Uncaptured {
			t.Errorf("want netns to work without capture, got %v", netns)
		}
		wantContains(t, netns.String(), "nft_redir")
	})
}

func TestDoctorAsksAboutLandlockFromAnExpendableProcess(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		abi := func(traits string) *int {
			return readDiagnosis(t, hostWith(traits).doctor(t, s.user, "--json"), 0).Host.LandlockABI
		}
		if got := abi("landlock-kill-process"); got != nil {
			t.Errorf("got ABI %d from a call that kills", *got)
		}
		if got := abi("landlock-enosys"); got == nil || *got != 0 {
			t.Errorf("want ABI 0, got %v", got)
		}
		if plain, filtered := abi(""), abi("no-ipv6"); plain == nil || filtered == nil || *plain != *filtered {
			t.Error("a harmless filter changed the answer")
		}
	})
}

func TestDoctorInsidePostern(t *testing.T) {
	t.Parallel()
	for outer, status := range map[string]int{"netns": 0, "seccomp": 1} {
		d := readDiagnosis(t, setup{outer, testenv.Ordinary}.run(t, []string{"--quiet"}, doctorArgv(t, "--json")...), status)
		if d.Host.OuterPostern != outer || !d.Host.OuterSeccomp || len(d.Proxies) != 1 || !d.Proxies[0].Reachable {
			t.Errorf("inside %s: %+v", outer, d)
		}
		if status != 0 {
			wantContains(t, d.Modes[2].Cause, "an outer postern")
		}
	}
}

func TestDoctorAndTheOuterProxy(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	withPassword := func(scheme string) string {
		return testenv.NewProxy(t, testenv.ProxyConfig{Scheme: scheme, User: "me", Password: secret}).URL
	}
	for name, c := range map[string]struct {
		url, timeout   string
		schemes, fault string
	}{
		"open":     {testenv.NewProxy(t, testenv.ProxyConfig{}).URL, "1h", "", ""},
		"http":     {withPassword("http"), "1h", "Basic", ""},
		"https":    {withPassword("https"), "1h", "Basic", ""},
		"socks5":   {withPassword("socks5"), "1h", "password", ""},
		"dead":     {"http://me:" + secret + "@127.0.0.1:" + newPort(), "1h", "", "connection refused"},
		"silent":   {"http://" + listen(t, "tcp", "127.0.0.1:0").Addr().String(), "200ms", "", "did not answer in time"},
		"unusable": {"ftp://me:" + secret + "@proxy.test", "1h", "", "HTTPS_PROXY"},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(flags ...string) testenv.Result {
				cmd := hostWith("").command(t, testenv.Ordinary, doctorArgv(t, append(flags, "--upstream-timeout", c.timeout)...)...)
				got := testenv.Run(t, withEnv(cmd, "HTTPS_PROXY="+c.url))
				wantAbsent(t, got.Stdout+got.Stderr, secret)
				wantContains(t, got.Stdout, c.schemes, c.fault)
				return got
			}
			run()
			d := readDiagnosis(t, run("--json"), 0) // a fault of the proxy hides no mode
			if len(d.Proxies) != 1 {
				t.Fatalf("got %+v", d.Proxies)
			}
			p := d.Proxies[0]
			if p.Reachable != (c.fault == "") || strings.Join(p.Schemes, ",") != c.schemes || !p.Reachable && len(p.Fixes) == 0 {
				t.Errorf("got %+v", p)
			}
		})
	}
}

// The profiles are only compiled here. A guest loads the one for AppArmor 3.
func TestAppArmorProfileParses(t *testing.T) {
	t.Parallel()
	rules := func(path string) string {
		return strings.Join(strings.Fields(regexp.MustCompile(`(?m)^#.*`).ReplaceAllString(readFile(t, path), "")), " ")
	}
	const current = "../../../contrib/apparmor/postern"
	const older = current + "-abi3"
	want := strings.NewReplacer("abi/3.0", "abi/4.0", "{ include", "{ userns, include").Replace(rules(older))
	if got := rules(current); got != want {
		t.Errorf("the profiles differ in more than the ABI and the userns rule: want %q, got %q", want, got)
	}

	profiles := []string{older}
	version := testenv.Run(t, testenv.Root.Command(t, "apparmor_parser", "--version")).Stdout
	if !regexp.MustCompile(`version [23]\.`).MatchString(version) {
		profiles = append(profiles, current)
	}
	for _, profile := range profiles {
		cmd := testenv.Root.Command(t, "apparmor_parser", "-Q", "-K", writeFile(t, tempPath(t, "postern"), readFile(t, profile)))
		wantResult(t, testenv.Run(t, cmd), 0, "")
	}
}
