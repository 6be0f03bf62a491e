package host

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/program"
)

func TestCausesNeedEvidence(t *testing.T) {
	const clone, mounts = child.StepNamespaces, child.StepMounts
	noLimit := []string{"user.max_user_namespaces"}
	for _, c := range []struct {
		name          string
		facts         Facts
		step          child.Step
		err           error
		cause, remedy string // parts of them; "" demands none
	}{
		{"bare refusal", Facts{}, clone, unix.EPERM, "", ""},
		{"a container is no cause by itself", Facts{Container: "docker"}, clone, unix.EPERM, "", ""},
		{"nor is POSTERN_ACTIVE", Facts{OuterPostern: "seccomp"}, clone, unix.EPERM, "", ""},
		{"a filter does not run out of memory", Facts{Seccomp: true}, clone, unix.ENOMEM, "", ""},
		{"a limit does not give EPERM", Facts{ZeroSysctls: noLimit}, clone, unix.EPERM, "", ""},
		{"nftables without memory", Facts{}, child.StepNFTables, unix.ENOMEM, "", ""},
		{"a slow machine", Facts{GVisor: true}, clone, context.DeadlineExceeded, "", "--setup-timeout"},

		{"limit", Facts{ZeroSysctls: noLimit, Seccomp: true}, clone, unix.ENOSPC, "max_user_namespaces is 0", "=15000"},
		{"Debian's switch", Facts{ZeroSysctls: []string{"kernel.unprivileged_userns_clone"}}, clone, unix.EPERM, "switched off", "_clone=1"},
		{"sandbox", Facts{Seccomp: true, ProxySet: "HTTPS_PROXY"}, clone, errors.New("killed by SIGSYS"), "HTTPS_PROXY is set", "CLONE_NEWUSER"},
		{"Docker on Ubuntu", Facts{Seccomp: true, AppArmorRestricts: true, Container: "docker"}, clone, unix.EPERM, "inside docker", "profile"},
		{"Ubuntu under a harmless filter", Facts{Seccomp: true, AppArmorRestricts: true}, mounts, unix.EACCES, "AppArmor", "contrib/apparmor"},
		{"root on Ubuntu", Facts{AppArmorRestricts: true, privileged: true}, mounts, unix.EPERM, "may not be used", ""},
		{"Docker's AppArmor profile", Facts{AppArmorProfile: "docker-default"}, mounts, unix.EACCES, "docker-default", "that profile"},
		{"WSL 1", Facts{WSL: 1}, clone, unix.EINVAL, "WSL 1", "--set-version"},
		{"gVisor", Facts{GVisor: true}, mounts, unix.EPERM, "gVisor", "postern serve"},
		{"iptables", Facts{}, child.StepIPTables, fmt.Errorf("x %w", program.ErrMissing), "iptables", "install iptables"},
		{"old kernel", Facts{}, child.StepLandlock, unix.ENOSYS, "has no Landlock", "5.13"},
		{"Landlock off", Facts{Seccomp: true}, child.StepLandlock, unix.EOPNOTSUPP, "switched off", "lsm="},
		{"another supervisor", Facts{Seccomp: true, WSL: 2}, child.StepFilter, unix.EBUSY, "only one", ""},
		{"outer postern", Facts{Seccomp: true, OuterPostern: "seccomp"}, child.StepFilter, unix.EBUSY, "outer postern", ""},
	} {
		cause, remedies := c.facts.Diagnose([]Failure{{c.step, child.Fail(c.step, c.err)}})
		for _, pair := range [][2]string{{cause, c.cause}, {strings.Join(remedies, "\n"), c.remedy}} {
			if got, want := pair[0], pair[1]; !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%s: got %q, want %q", c.name, got, want)
			}
		}
	}
}

func TestKernelNames(t *testing.T) {
	for _, c := range []struct {
		release, version string
		gVisor           bool
		wsl              int
	}{
		{"4.4.0", "#1 SMP Sun Jan 10 15:06:54 PST 2016", true, 0},
		{"4.19.0-gvisor", "#1 SMP", true, 0},
		{"4.4.0-210-generic", "#242-Ubuntu SMP", false, 0},
		{"4.4.0-19041-Microsoft", "#1237-Microsoft", false, 1},
		{"5.15.153.1-microsoft-standard-WSL2", "#1 SMP", false, 2},
		{"6.8.0-1017-azure", "#20-Ubuntu SMP", false, 0},
	} {
		if gVisor, wsl := isGVisor(c.release, c.version), wslVersion(c.release); gVisor != c.gVisor || wsl != c.wsl {
			t.Errorf("%s: gVisor %v, WSL %d", c.release, gVisor, wsl)
		}
	}
}
