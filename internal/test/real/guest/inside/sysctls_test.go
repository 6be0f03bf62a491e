//go:build linux && guest

package inside

import (
	"os"
	"testing"
)

func TestUserNamespacesSwitchedOff(t *testing.T) {
	const name = "kernel.unprivileged_userns_clone"
	setSysctl(t, name, "0")
	ordinary.wantEnforced(t, "seccomp")
	ordinary.wantExplained(t, "netns", name+" is 0", "sysctl -w "+name+"=1")
	root.wantEnforced(t, "netns")
}

const ptraceScope = "kernel.yama.ptrace_scope"

func TestYamaAt2(t *testing.T) {
	const cause, remedy = ptraceScope + " is 2", "sysctl -w " + ptraceScope + "=1"
	setSysctl(t, ptraceScope, "2")
	ordinary.wantEnforced(t, "netns")
	ordinary.wantExplained(t, "seccomp", cause, remedy)
	root.wantEnforced(t, "seccomp", "--mode", "seccomp")
	lesserRoot := caller{root.user, []string{"setpriv", "--bounding-set", "-sys_ptrace"}}
	lesserRoot.wantRefused(t, cause, remedy, "--mode", "seccomp")

	setSysctl(t, ptraceScope, "1")
	ordinary.wantEnforced(t, "seccomp", "--mode", "seccomp")
}

// Only a reboot undoes this one, so it has a guest with no other use for mode seccomp.
func TestForGoodYamaAt3(t *testing.T) {
	must(t, os.WriteFile(sysctlPath(ptraceScope), []byte("3"), 0))
	for _, c := range []caller{root, ordinary} {
		c.wantExplained(t, "seccomp", ptraceScope+" is 3", "reboot")
	}
}
