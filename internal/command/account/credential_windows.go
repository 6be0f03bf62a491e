package account

import (
	"os"
	"syscall"
)

// Apply does nothing: only root can name an account, and Windows has none.
func (a *Account) Apply(*syscall.SysProcAttr) {}

// MayRead is never asked, for the same reason.
func (a *Account) MayRead(os.FileInfo) bool { return true }
