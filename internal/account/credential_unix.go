//go:build unix

package account

import "syscall"

// Apply has a new process run as the account. A nil Account changes nothing.
func (a *Account) Apply(attr *syscall.SysProcAttr) {
	if a != nil {
		attr.Credential = &syscall.Credential{Uid: a.UID, Gid: a.GID, Groups: a.Groups}
	}
}
