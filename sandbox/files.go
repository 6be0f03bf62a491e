package sandbox

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/filerules"
)

// Profile is a ready set of file rules.
type Profile string

// The profiles.
const (
	// Permissive adds no rule.
	Permissive Profile = "permissive"
	// Workspace allows writes in the working directory only, less git's hooks and
	// config and editors' settings, and hides well-known credentials.
	Workspace Profile = "workspace"
	// Strict also limits reads to the system's files and the working directory.
	Strict Profile = "strict"
)

// Files limits what a command may read and write. The zero value limits nothing.
// A relative path starts from the command's working directory, and ~ is its home.
// A rule that the mode cannot enforce fails that mode.
type Files struct {
	Profile Profile
	// AllowWrite, if not empty, makes all else read-only, but for a private
	// TMPDIR and the usual devices. ReadOnly does that with no path allowed.
	AllowWrite []string
	ReadOnly   bool
	// DenyWrite beats AllowWrite. Its paths need not exist.
	DenyWrite []string
	// DenyWriteFiles is like DenyWrite, but the place of a path that does not
	// exist is held by an empty file instead of a directory.
	DenyWriteFiles []string
	// DenyRead hides paths, which need not exist. AllowRead brings back paths
	// inside them, and adds to what Strict may read.
	DenyRead, AllowRead []string
}

// fileRules returns the rules, and the working directory as an absolute path.
func (r *run) fileRules() (rules filerules.Rules, dir string, err error) {
	f := r.cmd.Files
	if f.Profile == "" && !f.ReadOnly && len(f.AllowWrite)+len(f.DenyWrite)+len(f.DenyWriteFiles)+len(f.DenyRead) == 0 {
		return rules, "", nil
	}
	if dir, err = filepath.Abs(r.cmd.Dir); err != nil {
		return rules, "", err
	}
	home := cmp.Or(getenv(r.env, "HOME"), os.Getenv("HOME"))
	if !filepath.IsAbs(home) {
		home = ""
	}
	absolute := func(paths []string) (all []string) {
		for _, path := range paths {
			switch inHome := path == "~" || strings.HasPrefix(path, "~/"); {
			case path == "" || inHome && home == "":
				err = errors.New("a file rule has an empty path, or ~ with no HOME")
			case inHome:
				path = home + path[1:]
			case !filepath.IsAbs(path):
				path = dir + "/" + path // not Join, which would take .. back over a symlink
			}
			all = append(all, path)
		}
		return all
	}
	rules = filerules.Rules{
		LimitWrites: f.ReadOnly || len(f.AllowWrite) > 0,
		AllowWrite:  absolute(f.AllowWrite), DenyWrite: absolute(f.DenyWrite), AllowRead: absolute(f.AllowRead), DenyRead: absolute(f.DenyRead),
		DenyWriteFiles: absolute(f.DenyWriteFiles),
	}
	if err == nil {
		err = rules.AddProfile(string(f.Profile), dir, home, slices.Concat(os.Environ(), r.env))
	}
	if program, statErr := filepath.EvalSymlinks(absolute([]string{r.path})[0]); statErr == nil && rules.LimitReads && !slices.ContainsFunc(rules.DenyRead, leadsTo(program)) {
		rules.AllowRead = append(rules.AllowRead, program) // wherever it is installed
	}
	return rules, dir, err
}

func leadsTo(real string) func(path string) bool {
	return func(path string) bool {
		path, _ = filepath.EvalSymlinks(path)
		return path == real
	}
}
