//go:build !unix

package learn

import (
	"io/fs"
	"os"
)

func copyOwner(*os.File, fs.FileInfo) {}
