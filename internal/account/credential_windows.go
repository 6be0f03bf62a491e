package account

import "syscall"

// Apply does nothing: only root can name an account, and Windows has none.
func (a *Account) Apply(*syscall.SysProcAttr) {}
