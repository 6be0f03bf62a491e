//go:build unix

package account

import (
	"os"
	"slices"
	"syscall"
)

// Apply has a new process run as the account. A nil Account changes nothing.
func (a *Account) Apply(attr *syscall.SysProcAttr) {
	if a != nil {
		attr.Credential = &syscall.Credential{Uid: a.UID, Gid: a.GID, Groups: a.Groups}
	}
}

// MayRead reports whether the mode of a file lets the account read it.
func (a *Account) MayRead(info os.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	inGroup := stat.Gid == a.GID || slices.Contains(a.Groups, stat.Gid)
	return a.UID == 0 || stat.Uid == a.UID || inGroup && stat.Mode&0o040 != 0 || stat.Mode&0o004 != 0
}
