package host

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/backend/proof"
)

// This file explains what the security modules refuse: AppArmor, Yama and Landlock.

const seeAppArmorLog = "to see which rule it lacks: look for apparmor=\"DENIED\" in dmesg, or in auditd's log"

func (f Facts) appArmorConfines() string {
	return "the AppArmor profile " + f.AppArmorProfile + " is enforced on this process"
}

// explainAppArmor is for namespaces that may not be made or used.
func (f Facts) explainAppArmor() finding {
	switch {
	case f.AppArmorProfile == "docker-default":
		return finding{f.appArmorConfines(), "for mode netns, whose mounts that profile denies: --security-opt apparmor=unconfined"}
	case f.AppArmorProfile != "":
		return finding{
			f.appArmorConfines(),
			`for mode netns: give that profile the rules "capability, mount, umount, network," (in AppArmor 4 also "userns,") and the flag attach_disconnected`,
		}
	case f.AppArmorRestricts && !f.privileged:
		return finding{
			"AppArmor takes the capabilities from user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1)",
			"to exempt postern alone: copy contrib/apparmor/postern from its source to /etc/apparmor.d, then: apparmor_parser -r /etc/apparmor.d/postern",
		}
	}
	return finding{}
}

// explainProof is for mode seccomp's supervisor, which reads the command's
// memory, and so needs the rights of a debugger.
func (f Facts) explainProof(failure Failure) finding {
	yama := fmt.Sprintf("Yama keeps postern from reading the command's memory (kernel.yama.ptrace_scope is %d)", f.PtraceScope)
	switch {
	case !failure.says(proof.ErrUnreadable.Error()):
	case f.PtraceScope > 2:
		return finding{yama, "for mode seccomp: set kernel.yama.ptrace_scope=1 in /etc/sysctl.d and reboot, since 3 cannot be lowered"}
	case f.PtraceScope == 2 && !f.mayTrace:
		return finding{yama, "for mode seccomp: sysctl -w kernel.yama.ptrace_scope=1"}
	case f.AppArmorProfile != "":
		return finding{f.appArmorConfines(), `for mode seccomp: give that profile the rule "ptrace peer=` + f.AppArmorProfile + `,"`}
	}
	return finding{}
}

// explainFileRules leaves the mounts of the file rules to explainRefusal.
func (f Facts) explainFileRules(failure Failure) finding {
	switch {
	case failure.says("landlock_"):
		return f.explainLandlock(failure)
	case failure.says("before Linux 6.2"):
		return finding{
			"this kernel's Landlock is too old to limit writes without a mount namespace",
			"to limit writes: use mode netns, or Linux 6.2 or later",
		}
	}
	return finding{}
}

func (f Facts) explainLandlock(failure Failure) finding {
	const purpose = "for mode seccomp, and to limit writes in any mode: "
	switch {
	case failure.is(unix.EOPNOTSUPP):
		return finding{"Landlock is switched off", purpose + "add landlock to the kernel's boot parameter lsm="}
	case failure.is(unix.E2BIG):
		return finding{cause: "the limit of 16 nested Landlock sandboxes is reached"}
	case failure.is(unix.ENOSYS) && !f.Seccomp:
		return finding{"the kernel has no Landlock", purpose + "use Linux 5.13 or later, built with CONFIG_SECURITY_LANDLOCK"}
	case failure.is(unix.ENOSYS): // which a filter answers too
		return finding{
			"the kernel has no Landlock, or an outer seccomp filter hides it",
			purpose + "use Linux 5.13 or later, and have the outer seccomp profile allow the landlock_* calls",
		}
	case f.Seccomp && failure.likeAFilter():
		return finding{f.outerSandbox(), purpose + "have the outer seccomp profile allow the landlock_* calls"}
	}
	return finding{}
}
