//go:build linux

package conformance

import (
	"bufio"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

// Words that many endings share.
const (
	saysClone    = "making the namespaces: clone("
	saysEPERM    = "operation not permitted"
	saysENOSPC   = "no space left on device"
	saysFilter   = "a seccomp filter is active"
	saysDeadline = "no answer before the set-up deadline"
	saysTimeout  = "raise --setup-timeout"
	saysBusy     = "device or resource busy"
)

func TestHostileFilterOnNamespaces(t *testing.T) {
	var cases []hostileCase
	for how, said := range map[string]string{
		"eperm": saysEPERM, "enosys": syscall.ENOSYS.Error(),
		"kill-process": "SIGSYS", "kill-thread": "SIGSYS", "trap": "SIGSYS",
	} {
		trait := "namespaces-" + how
		cases = append(cases,
			hostileCase{name: how, host: hostWith(trait), want: endsIn("seccomp", saysClone, said)},
			hostileCase{
				name: how + " and no further filters", host: hostWith(trait + ",filters-eperm"),
				want: endsRefused(saysClone, said, "seccomp: ", saysEPERM, "cause: ", saysFilter),
			})
	}
	runHostile(t, append(cases,
		hostileCase{name: "docker", host: hostWith("docker", procLikeDocker, tunGone), want: endsIn("seccomp", saysClone, saysEPERM)},
		hostileCase{
			name: "a supervisor that never answers", host: hostWith("namespaces-unanswered"), timeout: stallToFall,
			want: endsRefused("making the namespaces", saysDeadline, saysBusy, saysFilter, saysTimeout),
		},
		hostileCase{
			name: "a tracer that never answers", host: hostWith("namespaces-unresumed"), timeout: stallToFall,
			want: endsIn("seccomp", "making the namespaces", saysDeadline),
		},
	))
}

func TestHostileFilterOnFilters(t *testing.T) {
	runHostile(t, []hostileCase{
		// The namespace modes need a filter too, against AF_VSOCK and TIOCSTI.
		{name: "eperm", host: hostWith("filters-eperm"), want: endsRefused("seccomp(", saysEPERM, saysFilter)},
		{name: "kill-process", host: hostWith("filters-kill-process"), want: endsRefused("SIGSYS", saysFilter)},
		{name: "kill-thread", host: hostWith("filters-kill-thread"), want: endsRefused("SIGSYS", saysFilter)},
		{name: "listener taken", host: hostWith("listener-taken"), want: endsIn("netns")},
		{
			name: "listener taken and no namespaces", host: hostWith("listener-taken,namespaces-eperm"),
			want: endsRefused(saysClone, saysBusy, "only one"),
		},
	})
}

func TestHostileKernel(t *testing.T) {
	const mounts = "taking over the mounts"
	runHostile(t, []hostileCase{
		{
			name: "max_user_namespaces", host: hostWith("zero=max_user_namespaces"),
			want: endsIn("seccomp", saysClone, saysENOSPC), asRoot: new(endsIn("netns")), // root needs none
		},
		{name: "max_net_namespaces", host: hostWith("zero=max_net_namespaces"), want: endsIn("seccomp", saysClone, saysENOSPC)},
		{
			name: "max_net_namespaces and no further filters", host: hostWith("zero=max_net_namespaces,filters-eperm"),
			want: endsRefused(saysENOSPC, "user.max_net_namespaces is 0", "sysctl -w user.max_net_namespaces=", saysFilter),
		},
		{name: "ubuntu", host: hostWith("landlocked", sysctlLikeUbuntu), want: endsIn("seccomp", mounts, saysEPERM)},
		{
			name: "ubuntu and namespace modes only", host: hostWith("landlocked", sysctlLikeUbuntu), modes: "netns,slirp",
			want:   endsRefused(mounts, saysEPERM, "cause: AppArmor", "contrib/apparmor/postern"),
			asRoot: new(endsRefused(mounts, saysEPERM, "cause: the namespaces were made")), // the restriction spares root
		},
		{name: "mounts refused by a filter", host: hostWith("mounts-eperm"), want: endsIn("seccomp", mounts, saysEPERM)},
		{name: "masked proc", host: hostWith("", procLikeDocker), want: endsIn("netns")},
		{name: "no Landlock", host: hostWith("landlock-enosys"), want: endsIn("netns")},
		{
			name: "no Landlock and no namespaces", host: hostWith("landlock-enosys,namespaces-eperm"),
			want: endsRefused(saysClone, "Landlock", saysFilter),
		},
		{name: "Landlock kills", host: hostWith("landlock-kill-process"), want: endsIn("netns")},
		{
			name: "Landlock kills and no namespaces", host: hostWith("landlock-kill-process,namespaces-eperm"),
			want: endsRefused(saysClone, "SIGSYS", saysFilter),
		},
		{name: "no IPv6", host: hostWith("no-ipv6"), want: endsIn("netns")},
		{name: "no IPv6 in slirp", host: hostWith("no-ipv6"), modes: "slirp", want: endsIn("slirp")},
		{name: "no IPv6 and no namespaces", host: hostWith("no-ipv6,namespaces-eperm"), want: endsIn("seccomp", saysClone)},
	})
}

func TestHostileBubblewrap(t *testing.T) {
	bwrap := func(flags ...string) hostileHost {
		return hostileHost{outer: append([]string{"bwrap", "--unshare-user", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"}, flags...)}
	}
	runHostile(t, []hostileCase{
		{name: "plain", host: bwrap(), want: endsIn("netns")},
		{name: "disable-userns", host: bwrap("--disable-userns", "--cap-drop", "ALL"), want: endsIn("seccomp", saysClone, saysENOSPC)},
	})
}

func TestHostileKernelWithoutNFTables(t *testing.T) {
	const step = "setting the nftables rules"
	uncaptured := ending{mode: "netns", uncaptured: true, mentions: []string{step, "only clients that use the proxy variables"}}
	withSlirp := uncaptured
	if needMode(t, "slirp"); hasLegacyIPTables(t) {
		withSlirp = endsIn("slirp", step)
	}
	t.Log("with slirp4netns, this kernel leads to mode", withSlirp.mode)
	runHostile(t, []hostileCase{
		{name: "alone", host: hostWith("no-nftables"), want: withSlirp},
		{name: "xtables lock held", host: hostWith("no-nftables", xtablesLockHeld), want: withSlirp},
		{name: "no slirp4netns", host: hostWith("no-nftables", programsGone(slirpProgram)), want: uncaptured},
		{name: "no iptables", host: hostWith("no-nftables", programsGone(iptablesPrograms)), want: uncaptured},
		{
			name: "slirp hangs", host: hostWith("no-nftables", programsRun(iptablesPrograms, "exec sleep 600")),
			timeout: stallToFall, want: uncaptured,
		},
	})
}

func TestHostileHelpers(t *testing.T) {
	const (
		slirpStep, iptablesStep = "starting slirp4netns", "setting the iptables rules"
		hang, die               = "exec sleep 600", "kill -KILL $$"
	)
	cases := []hostileCase{{name: "xtables lock held", host: hostWith("", xtablesLockHeld), modes: "slirp", want: endsIn("slirp")}}
	for _, fault := range []struct {
		name               string
		change             func(*testing.T)
		step, said, advice string
	}{
		{"slirp4netns missing", programsGone(slirpProgram), slirpStep, "is not installed", "install slirp4netns"},
		{"slirp4netns hangs", programsRun(slirpProgram, hang), slirpStep, saysDeadline, saysTimeout},
		{"slirp4netns dies", programsRun(slirpProgram, die), slirpStep, "killed", ""},
		{"iptables missing", programsGone(iptablesPrograms), iptablesStep, "is not installed", "install iptables"},
		{"iptables hangs", programsRun(iptablesPrograms, hang), iptablesStep, saysDeadline, saysTimeout},
		{"iptables dies", programsRun(iptablesPrograms, die), iptablesStep, "killed", ""},
		{"tun missing", tunGone, slirpStep, "/dev/net/tun", "cause: /dev/net/tun is missing"},
		{"tun closed", tunClosed, slirpStep, "Permission denied", "cause: /dev/net/tun "},
	} {
		host := hostWith("", fault.change)
		alone := hostileCase{name: fault.name, host: host, modes: "slirp", want: endsRefused(fault.step, fault.said, fault.advice)}
		first := hostileCase{name: fault.name + " before netns", host: host, modes: "slirp,netns", want: endsIn("netns", fault.step, fault.said)}
		if fault.said == saysDeadline {
			alone.timeout, first.timeout = stallToFailure, stallToFall
		}
		cases = append(cases, alone, first, hostileCase{name: fault.name + " in auto", host: host, want: endsIn("netns")})
	}
	runHostile(t, cases)
}

// iptables has no such case: it has ended before the command starts.
func TestHostileSlirpDiesInMidRun(t *testing.T) {
	for _, route := range []string{"direct", "chained"} {
		t.Run(route, func(t *testing.T) {
			eachUser(t, "slirp", func(t *testing.T, s setup) {
				allowed, denied, pidFile := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil), tempPath(t, "pid")
				cmd := s.command(t, []string{"--quiet", "--allow", allowed.Name}, probe(t), "sockets")
				withEnv(cmd, fakePrograms(t, map[string]string{
					"slirp4netns": "echo $$ >" + pidFile + "; exec " + testenv.Need(t, "slirp4netns") + ` "$@"`,
				}))
				if route == "chained" {
					withEnv(cmd, "HTTPS_PROXY="+testenv.NewProxy(t, testenv.ProxyConfig{}).URL)
				}
				messages, stderr, err := os.Pipe()
				must(t, err)
				defer messages.Close()
				cmd.Stderr = stderr
				in := enter(t, cmd)
				stderr.Close()
				c := in.client(t)
				c.wantReach(t, allowed, allowed.Name, allDoors...)

				pid, err := strconv.Atoi(strings.TrimSpace(readFile(t, pidFile)))
				must(t, err)
				must(t, unix.Kill(pid, unix.SIGKILL))
				line, _ := bufio.NewReader(messages).ReadString('\n') // at the latest when the command's deadline ends it
				wantOneLine(t, line, "slirp4netns", "enforced as before")

				c.wantReach(t, allowed, allowed.Name, allDoors...)
				c.wantRefused(t, denied.IPv4.String(), allDoors...)
				wantUnknown(t, denied)
				wantResult(t, in.leave(), 0, "")
			})
		})
	}
}

func TestHostileHostIsUnconfinedOnlyIfListed(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		for _, last := range []string{"proxy", "off"} {
			cmd := hostWith("namespaces-kill-process,filters-eperm").command(t, s.user, s.argv(t, []string{"--quiet"}, printMode...)...)
			got := testenv.Run(t, withEnv(cmd, "POSTERN_MODE=auto,"+last, "POSTERN_SETUP_TIMEOUT=1h"))
			wantResult(t, got, 0, last+"\n")
			wantOneLine(t, got.Stderr, "running in mode "+last, "SIGSYS")
		}
	})
}

// A stall that uses up the deadline must not cost the user the fall that was permitted.
func TestHostileStallBeforeModeProxy(t *testing.T) {
	eachUser(t, "netns,proxy", func(t *testing.T, s setup) {
		argv := s.argv(t, []string{"--setup-timeout", stallToFailure}, printMode...)
		got := testenv.Run(t, hostWith("namespaces-unanswered").command(t, s.user, argv...))
		wantResult(t, got, 0, "proxy\n")
		wantOneLine(t, got.Stderr, "running in mode proxy", saysDeadline)
	})
}
