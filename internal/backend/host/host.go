// Package host gathers evidence about the machine, to explain why a mode
// failed. It never decides whether one is tried.
package host

import (
	"os"
	"runtime"

	"github.com/postern/postern/internal/backend/step"
)

// Facts is what the host shows of itself. The JSON names are those of doctor --json.
type Facts struct {
	OS     string `json:"os"`
	Arch   string `json:"arch"`
	Kernel string `json:"kernel"` // the release, on Linux

	Container    string `json:"container"` // the engine that left its mark here
	GVisor       bool   `json:"gvisor"`
	WSL          int    `json:"wsl"`           // its version, or 0
	Seccomp      bool   `json:"outer_seccomp"` // a filter is on this process
	OuterPostern string `json:"outer_postern"` // the mode of a postern around this one
	ProxySet     string `json:"proxy_variable"`

	AppArmorRestricts bool     `json:"apparmor_restricts_userns"` // unprivileged user namespaces lose their capabilities
	AppArmorProfile   string   `json:"apparmor_profile"`          // the profile that is enforced on this process
	ZeroSysctls       []string `json:"zero_sysctls"`              // settings that switch namespaces off
	PtraceScope       int      `json:"ptrace_scope"`              // Yama's setting; 0 without Yama
	ModulesDisabled   bool     `json:"modules_disabled"`          // the kernel loads no more modules

	// LandlockABI is 0 without Landlock, and nil if the kernel was not asked:
	// see [LandlockABI].
	LandlockABI *int `json:"landlock_abi"`
	Tun         Tun  `json:"tun"`

	privileged  bool // this process holds CAP_SYS_ADMIN
	mayTrace    bool // this process holds CAP_SYS_PTRACE
	unmappable  bool // this process is root and needs a user namespace, but lacks CAP_SETFCAP
	modulesGone bool // the kernel has modules, and their directory is missing
	// unloadedTables are those of the modules ip_tables and ip6_tables that the kernel lacks now.
	unloadedTables []string
}

// LandlockForWrites is the first version of Landlock that can limit writes without
// the help of mounts: earlier ones let any file be truncated.
const LandlockForWrites = 3

// Failure is a step at which a mode failed.
type Failure struct {
	Step step.Name
	Err  error
}

// Tun is the state of /dev/net/tun.
type Tun string

// The states.
const (
	TunUsable  Tun = "usable"
	TunMissing Tun = "missing"
	TunClosed  Tun = "closed"
)

// Inspect reads the facts. What cannot be read counts as absent. It makes no
// system call that an outer filter is likely to punish.
func Inspect() Facts {
	f := Facts{
		OS: runtime.GOOS, Arch: runtime.GOARCH,
		OuterPostern: os.Getenv("POSTERN_ACTIVE"), ZeroSysctls: []string{}, Tun: TunMissing,
	}
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"} {
		if f.ProxySet == "" && os.Getenv(name) != "" {
			f.ProxySet = name
		}
	}
	f.inspectKernel()
	return f
}
