package host

import (
	"strings"

	"golang.org/x/sys/unix"
)

// The modules behind each kind of capture, wide localhost rules included. modprobe
// adds those that they depend on.
const (
	nftablesModules = "nf_tables nft_chain_nat nft_redir nft_ct nft_socket nft_tproxy"
	iptablesModules = "ip_tables ip6_tables iptable_filter ip6table_filter iptable_nat ip6table_nat " +
		"iptable_mangle ip6table_mangle iptable_raw ip6table_raw xt_tcpudp xt_REDIRECT xt_CT xt_socket xt_TPROXY"
)

func (f *Facts) inspectModules() {
	f.ModulesDisabled = sysctl("kernel.modules_disabled") == "1"
	f.modulesGone = exists("/proc/modules") && !exists("/lib/modules/"+f.Kernel)
	for _, module := range []string{"ip_tables", "ip6_tables"} {
		// Unlike /proc/modules, this also shows one that is built in.
		if !exists("/proc/net/" + module + "_names") {
			f.unloadedTables = append(f.unloadedTables, module)
		}
	}
}

func (f Facts) explainNFTables(failure Failure) finding {
	switch {
	case failure.is(unix.ENOENT, unix.EOPNOTSUPP, unix.EPROTONOSUPPORT, unix.EAFNOSUPPORT, unix.EINVAL):
		return f.lacksModules("the kernel offers no nftables redirect", "for capture", nftablesModules)
	case f.Seccomp && failure.likeAFilter():
		return finding{f.outerSandbox(), "for capture: have the outer seccomp profile allow NETLINK_NETFILTER sockets"}
	}
	return finding{}
}

// explainIPTables is for the legacy back end, which is tried last. It loads
// ip_tables by running modprobe, and that cannot work in a user namespace.
func (f Facts) explainIPTables(failure Failure) finding {
	if !failure.says("unable to initialize table") && !failure.says("missing kernel module") {
		return finding{}
	}
	cause := "the kernel lacks a part of iptables"
	switch len(f.unloadedTables) {
	case 1:
		cause = "the module " + f.unloadedTables[0] + " is not loaded"
	case 2:
		cause = "the modules " + strings.Join(f.unloadedTables, " and ") + " are not loaded"
	}
	return f.lacksModules(cause, "for mode slirp", iptablesModules)
}

// lacksModules adds to a cause why the modules cannot simply be loaded, if that is so.
func (f Facts) lacksModules(cause, purpose, modules string) finding {
	switch {
	case f.ModulesDisabled:
		return finding{
			cause + ", and no module can be loaded (kernel.modules_disabled is 1)",
			purpose + ": list these in /etc/modules-load.d and reboot: " + modules,
		}
	case f.Container != "" || f.Seccomp: // a sandbox seldom shows the modules' directory
		return finding{cause, purpose + ", on the host: modprobe -a " + modules}
	case f.modulesGone:
		return finding{
			cause + ", and /lib/modules/" + f.Kernel + " is missing, as after an upgrade of the kernel",
			purpose + ": reboot, or install the running kernel's modules",
		}
	}
	return finding{cause, purpose + ": modprobe -a " + modules}
}
