package host

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/program"
)

// Failure is a step at which a mode failed.
type Failure struct {
	Step child.Step
	Err  error
}

// Diagnose returns the causes for which there is evidence, and their remedies.
func (f Facts) Diagnose(failures []Failure) (cause string, remedies []string) {
	var causes []string
	for _, failure := range failures {
		cause, remedy := f.explain(failure)
		if cause != "" && !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
		if errors.Is(failure.Err, unix.ETIMEDOUT) && remedy == "" {
			remedy = "if the machine is only slow: raise --setup-timeout"
		}
		if remedy != "" && !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	return strings.Join(causes, "; "), remedies
}

func (f Facts) explain(failure Failure) (cause, remedy string) {
	err := failure.Err
	switch {
	case errors.Is(err, program.ErrMissing):
		return "a program that mode slirp needs is missing", "for mode slirp: install slirp4netns and iptables"
	case failure.Step == child.StepSlirp && strings.Contains(err.Error(), "/dev/net/tun"):
		return "/dev/net/tun is missing, or closed to this user", "for mode slirp: make /dev/net/tun readable and writable (in Docker: --device /dev/net/tun)"
	case failure.Step == child.StepNFTables && !errors.Is(err, unix.ETIMEDOUT):
		return "the kernel offers no nftables redirect", "for capture: load the modules nf_tables, nft_chain_nat and nft_redir"
	case failure.Step == child.StepNamespaces || failure.Step == child.StepMounts || failure.Step == child.StepLoopback:
		return f.explainNamespaces(err)
	}
	return "", ""
}

func (f Facts) explainNamespaces(err error) (cause, remedy string) {
	denied := errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES)
	switch {
	case len(f.ZeroSysctls) > 0 && (denied || errors.Is(err, unix.ENOSPC)):
		name, value := f.ZeroSysctls[0], "15000"
		if strings.HasSuffix(name, "_clone") {
			value = "1"
		}
		return "namespaces are switched off (" + name + " is 0)", "to allow them: sysctl -w " + name + "=" + value
	case errors.Is(err, unix.ENOSPC):
		return "a limit on the number or depth of namespaces is reached", "to raise it: see the sysctls user.max_*_namespaces, here or outside this container"
	case f.AppArmorRestricts && denied && !f.Seccomp:
		return "AppArmor takes the capabilities from user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1)",
			"to allow them: give postern an AppArmor profile with the rule \"userns,\""
	case f.Seccomp && f.ProxySet != "":
		return "an outer sandbox (a seccomp filter is active and " + f.ProxySet + " is set)", ""
	case f.Seccomp:
		return "an outer sandbox or container (a seccomp filter is active)", ""
	}
	return "", ""
}
