// Package filerules turns rules on paths into a plan that the kernel can
// enforce: real paths, and what must stay in place for them to keep their meaning.
package filerules

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Rules hold absolute paths. The zero value restricts nothing.
type Rules struct {
	LimitWrites, LimitReads bool // to the allowed paths
	AllowWrite, DenyWrite   []string
	AllowRead, DenyRead     []string
}

// Empty reports whether the rules restrict nothing.
func (r *Rules) Empty() bool {
	return !r.LimitWrites && !r.LimitReads && len(r.DenyWrite)+len(r.DenyRead) == 0
}

// AddProfile adds the rules of a profile for the working directory dir. home may be empty.
func (r *Rules) AddProfile(name, dir, home string) error {
	switch name {
	case "", "permissive":
		return nil
	case "strict":
		r.LimitReads = true
	case "workspace":
	default:
		return fmt.Errorf("unknown profile %q; use permissive, workspace or strict", name)
	}
	r.LimitWrites = true
	r.AllowWrite = append(r.AllowWrite, dir)
	r.DenyWrite = slices.Concat(r.DenyWrite, gitFiles(dir), under(dir, ".vscode", ".idea"),
		existing(under(dir, ".husky", ".githooks", ".envrc", ".mcp.json", ".claude", ".cursor", ".zed", ".devcontainer")))
	if home == "" {
		return nil
	}
	// These matter when the working directory is the home directory, or above it.
	r.DenyWrite = append(r.DenyWrite, under(home,
		".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshenv", ".zshrc", ".zprofile", ".zlogin",
		".gitconfig", ".config/git", ".config/fish", ".config/autostart", ".config/systemd")...)
	r.DenyRead = append(r.DenyRead, under(home,
		".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".vault-token",
		".password-store", ".cargo/credentials.toml", ".config/gcloud", ".config/gh", ".local/share/keyrings")...)
	return nil
}

// gitFiles returns what makes git run programs in the repository at dir.
func gitFiles(dir string) []string {
	git := filepath.Join(dir, ".git")
	gitDirs := []string{git}
	var paths []string
	if _, err := os.Stat(filepath.Join(git, "HEAD")); err != nil {
		// No repository, so none may be made; or a file that points to one.
		pointer, _ := os.ReadFile(git)
		target, ok := strings.CutPrefix(strings.TrimSpace(string(pointer)), "gitdir: ")
		if !ok {
			return gitDirs
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		paths, gitDirs = gitDirs, []string{target}
	}
	for i := 0; i < len(gitDirs); i++ {
		// A commondir file would lead git to other hooks and another config.
		paths = slices.Concat(paths, under(gitDirs[i], "hooks", "config", "commondir"), existing(under(gitDirs[i], "config.worktree")))
		for _, parent := range under(gitDirs[i], "modules", "worktrees") {
			gitDirs = append(gitDirs, gitDirsBelow(parent)...)
		}
	}
	return paths
}

// gitDirsBelow follows no symlink. A submodule's name may hold slashes.
func gitDirsBelow(dir string) (found []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		child := filepath.Join(dir, e.Name())
		if _, err := os.Stat(filepath.Join(child, "HEAD")); err == nil && e.IsDir() {
			found = append(found, child)
		} else if e.IsDir() {
			found = append(found, gitDirsBelow(child)...)
		}
	}
	return found
}

func under(dir string, names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func existing(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool {
		_, err := os.Lstat(path)
		return err != nil
	})
}
