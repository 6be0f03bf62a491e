//go:build linux && guest

package inside

import (
	"os"
	"regexp"
	"testing"
)

// These tests need a kernel that has loaded none of netfilter yet.

// wideRule needs the modules for transparent proxying too.
var wideRule = []string{"--allow", "localhost:20000-30000"}

// follow runs the modprobe command that postern gave for a purpose.
func follow(t *testing.T, said, purpose string) {
	t.Helper()
	match := regexp.MustCompile(purpose + `: (modprobe .*)`).FindStringSubmatch(said)
	if match == nil {
		t.Fatalf("no modprobe %s in:\n%s", purpose, said)
	}
	shell(t, match[1])
}

func TestModulesThatDoNotLoadByThemselves(t *testing.T) {
	// The kernel's modprobe runs outside the test world, whose /etc it cannot see.
	shell(t, "mkdir -p /lib/modprobe.d; echo 'install nf_tables /bin/false' >/lib/modprobe.d/ban.conf")
	for _, c := range []caller{root, ordinary} {
		c.wantExplained(t, "slirp", "ip_tables and ip6_tables are not loaded", "modprobe")
	}
	shell(t, "rm /lib/modprobe.d/ban.conf")

	setSysctl(t, "kernel.modprobe", "/bin/false")
	for _, c := range []caller{root, ordinary} {
		c.wantEnforcedOn(t, "curl", "netns") // without capture
	}
	doctor := ordinary.wantDoctor(t, "no nftables redirect", "modprobe")

	t.Run("after an upgrade", func(t *testing.T) {
		shell(t, "mount -t tmpfs empty /lib/modules")
		defer shell(t, "umount /lib/modules")
		ordinary.wantExplained(t, "slirp", "after an upgrade", "reboot")
	})

	shell(t, "modprobe -a ip_tables ip6_tables")
	ordinary.wantRefused(t, "lacks a part of iptables", "modprobe", "--mode", "slirp")
	shell(t, "modprobe -a iptable_filter ip6table_filter iptable_nat ip6table_nat iptable_mangle ip6table_mangle")
	follow(t, ordinary.wantRefused(t, "lacks a part of iptables", "modprobe", "--mode", "slirp"), "for mode slirp")
	for _, c := range []caller{root, ordinary} {
		c.wantEnforced(t, "slirp", wideRule...)
	}

	follow(t, doctor, "for capture")
	for _, c := range []caller{root, ordinary} {
		c.wantEnforced(t, "netns", wideRule...)
	}
}

// Only a reboot undoes this one.
func TestForGoodModulesDisabled(t *testing.T) {
	const cause, remedy = "kernel.modules_disabled is 1", "/etc/modules-load.d"
	must(t, os.WriteFile(sysctlPath("kernel.modules_disabled"), []byte("1"), 0))
	ordinary.wantEnforcedOn(t, "curl", "netns") // without capture
	ordinary.wantExplained(t, "slirp", cause, remedy)
}
