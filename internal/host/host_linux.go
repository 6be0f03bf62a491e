// Package host gathers evidence about the machine, to explain why a mode
// failed. It never decides whether one is tried.
package host

import (
	"os"
	"strings"

	"github.com/postern/postern/internal/seccomp"
)

// Facts is what the host shows of itself.
type Facts struct {
	Seccomp      bool   // a filter is on this process
	OuterPostern string // the mode of a postern around this one
	ProxySet     string // the name of a proxy variable that is set

	AppArmorRestricts bool     // unprivileged user namespaces lose their capabilities
	ZeroSysctls       []string // settings that switch namespaces off
}

// Inspect reads the facts. What cannot be read counts as absent.
func Inspect() Facts {
	f := Facts{
		Seccomp:           seccomp.Active(),
		OuterPostern:      os.Getenv("POSTERN_ACTIVE"),
		AppArmorRestricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1",
	}
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"} {
		if f.ProxySet == "" && os.Getenv(name) != "" {
			f.ProxySet = name
		}
	}
	for _, name := range []string{
		"user.max_user_namespaces", "user.max_net_namespaces", "user.max_mnt_namespaces", "kernel.unprivileged_userns_clone",
	} {
		if sysctl(name) == "0" {
			f.ZeroSysctls = append(f.ZeroSysctls, name)
		}
	}
	return f
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}
