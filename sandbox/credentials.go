package sandbox

import (
	"os"
	"path/filepath"
	"slices"
)

// credentialsFile is the ordinary file that holds the outer proxy's password.
// The zero value stands for none, or for a pipe, which is empty once it is read.
type credentialsFile struct {
	path string // the real one; empty if the file has no name any more
	info os.FileInfo
}

func findCredentials(path string) credentialsFile {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return credentialsFile{}
	}
	f := credentialsFile{info: info}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		f.path, _ = filepath.Abs(real)
	}
	return f
}

func (f credentialsFile) isOpenAs(stream *os.File) bool {
	info, err := stream.Stat()
	return f.info != nil && err == nil && os.SameFile(f.info, info)
}

// withhold closes the file to the command where it is among the descriptors from
// 3 up, as with --upstream-credentials /dev/fd/3.
func (f credentialsFile) withhold(files []*os.File) {
	for fd := 3; f.info != nil && fd < len(files); fd++ {
		if f.isOpenAs(files[fd]) {
			files[fd] = nil
		}
	}
}

// credentialsWarning returns the line that says how the command can read the
// outer proxy's password, or "" if it cannot.
func (r *run) credentialsWarning() string {
	const start = "the command can read the outer proxy's password "
	f, mode := r.credentials, r.result.Mode
	switch {
	case f.info == nil || mode == Off:
		return ""
	case slices.ContainsFunc(r.streams.files[:3], f.isOpenAs):
		return start + "from its standard input; give --upstream-credentials a pipe or another file"
	case f.path == "" || r.account != nil && !r.account.MayRead(f.info):
		return ""
	case mode != NetNS && mode != Slirp:
		return start + "in " + f.path + ", which mode " + string(mode) + " cannot hide; give --upstream-credentials a pipe from a password store"
	case hasOtherNames(f.info):
		return start + "by another hard link to " + f.path
	}
	return ""
}
