//go:build unix

package command

import (
	"os"
	"syscall"
)

func hasOtherNames(info os.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }
