//go:build linux && guest

package inside

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// confinedBy loads the profile "outer" with the rules, and returns both users under it.
func confinedBy(t *testing.T, rules string) []caller {
	t.Helper()
	load := testenv.Root.Command(t, "apparmor_parser", "--replace", "--skip-cache")
	load.Stdin = strings.NewReader(fmt.Sprintf("abi <abi/3.0>,\nprofile outer flags=(attach_disconnected) { file, signal, unix, %s }", rules))
	if got := testenv.Run(t, load); got.Status != 0 {
		t.Fatal(got)
	}
	wrapper := []string{"aa-exec", "--profile", "outer", "--"}
	return []caller{{testenv.Root, wrapper}, {testenv.Ordinary, wrapper}}
}

const (
	outerIsEnforced = "the AppArmor profile outer is enforced"
	// The rules that postern asks for.
	forNetNS   = "capability, mount, umount, network,"
	forSeccomp = "ptrace peer=outer,"
)

func TestAppArmorRefusesNamespaces(t *testing.T) {
	for name, rules := range map[string]string{
		"no capabilities": "mount, umount, network,",
		"no mounts":       "capability, network,",
		"no net_admin":    forNetNS + " deny capability net_admin,",
	} {
		t.Run(name, func(t *testing.T) {
			for _, c := range confinedBy(t, rules+" "+forSeccomp) {
				c.wantEnforced(t, "seccomp")
				c.wantExplained(t, "netns", outerIsEnforced, forNetNS)
			}
		})
	}
}

func TestAppArmorWithoutPtrace(t *testing.T) {
	for _, c := range confinedBy(t, forNetNS) {
		c.wantEnforced(t, "netns", "--profile", "workspace")
		c.wantExplained(t, "seccomp", outerIsEnforced, forSeccomp)
	}
	for _, c := range confinedBy(t, "network, "+forSeccomp) {
		c.wantEnforced(t, "seccomp")
	}
	for _, c := range confinedBy(t, "network,") {
		said := c.wantRefused(t, outerIsEnforced, forNetNS)
		wantContains(t, said, forSeccomp)
	}
}

func TestAppArmorRefusesALaterStep(t *testing.T) {
	for name, rules := range map[string]string{
		"no umount":     "capability, mount, network,",
		"no setpcap":    forNetNS + " deny capability setpcap,",
		"no UDP socket": forNetNS + " deny network inet dgram,",
	} {
		t.Run(name, func(t *testing.T) {
			for _, c := range confinedBy(t, rules) {
				c.wantRefused(t, outerIsEnforced, "", "--mode", "netns")
			}
		})
	}
}

// The profile is installed as its own comment says.
func TestAppArmorShippedProfile(t *testing.T) {
	const installed = "/usr/local/bin/postern"
	shell(t, "install -D "+testenv.Postern(t)+" "+installed+`
		install -m 644 /source/contrib/apparmor/postern-abi3 /etc/apparmor.d/postern
		apparmor_parser -r /etc/apparmor.d/postern`)
	defer shell(t, "apparmor_parser -R /etc/apparmor.d/postern")

	// The wrapper drops the path of the postern that is not installed.
	useInstalled := []string{"sh", "-c", `shift; exec "$0" "$@"`, installed}
	plain := caller{testenv.Ordinary, useInstalled}
	plain.wantEnforced(t, "netns")
	wantContains(t, plain.postern(t, "run", "--", "cat", "/proc/self/attr/apparmor/current").Stdout, "postern (unconfined)")

	for _, c := range confinedBy(t, "/usr/{,local/}bin/postern px -> postern,") {
		c.wantRefused(t, outerIsEnforced, "")
		c.wrapper = append(c.wrapper, useInstalled...)
		c.wantEnforced(t, "netns")
	}
}
