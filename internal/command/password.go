package command

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/command/account"
)

// PasswordFile is the ordinary file that holds the outer proxy's password. The zero
// value stands for none, or for a pipe, which is empty once it is read.
type PasswordFile struct {
	Path string // the real one; empty if the file has no name any more
	info os.FileInfo
}

// FindPasswordFile looks at what a path, which may be empty, leads to.
func FindPasswordFile(path string) PasswordFile {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return PasswordFile{}
	}
	f := PasswordFile{info: info}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		f.Path, _ = filepath.Abs(real)
	}
	return f
}

func (f PasswordFile) isOpenAs(stream *os.File) bool {
	if f.info == nil {
		return false
	}
	info, err := stream.Stat()
	return err == nil && os.SameFile(f.info, info)
}

// Withhold returns the descriptors with nil in place of this file, which is among
// them after --upstream-credentials /dev/fd/3.
func (f PasswordFile) Withhold(extra []*os.File) []*os.File {
	extra = slices.Clone(extra)
	for i := range extra {
		if f.isOpenAs(extra[i]) {
			extra[i] = nil
		}
	}
	return extra
}

// Exposure returns the line that says how a command can read the password, or "" if
// it cannot. covered says that the mode shows an empty file at Path.
func (f PasswordFile) Exposure(streams []*os.File, as *account.Account, mode string, covered bool) string {
	const start = "the command can read the outer proxy's password "
	switch {
	case slices.ContainsFunc(streams, f.isOpenAs):
		return start + "from its standard input; give --upstream-credentials a pipe or another file"
	case f.Path == "" || as != nil && !as.MayRead(f.info):
		return ""
	case !covered:
		return start + "in " + f.Path + ", which mode " + mode + " cannot hide; give --upstream-credentials a pipe from a password store"
	case hasOtherNames(f.info):
		return start + "by another hard link to " + f.Path
	}
	return ""
}
