package srt

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/files"
)

// Programs outside the sandbox run what these hold, so no setting makes them writable.
var (
	guardedFiles = []string{".bash_profile", ".bashrc", ".gitconfig", ".gitmodules", ".mcp.json", ".profile", ".ripgreprc", ".zprofile", ".zshrc"}
	guardedDirs  = []string{".idea", ".vscode"}
	claudeDirs   = []string{"agents", "commands"} // in .claude
)

// A search collects the paths that are always denied.
type search struct {
	writable []string
	found    []string
	trees    []string // the directories that have a .git
}

// mandatory returns the guarded paths in dir, whether or not they exist, and
// those that exist down to depth levels below it.
func (s *search) mandatory(dir string, depth int) []string {
	s.add(dir, slices.Concat(guardedFiles, guardedDirs)...)
	s.add(filepath.Join(dir, ".claude"), claudeDirs...)
	s.trees = append(s.trees, dir)
	s.walk(dir, depth)
	slices.Sort(s.found)
	return slices.Compact(s.found)
}

func (s *search) add(dir string, names ...string) {
	for _, name := range names {
		s.found = append(s.found, filepath.Join(dir, name))
	}
}

// walk follows no symlink, and ignores letter case as some file systems do.
func (s *search) walk(dir string, depth int) {
	if !files.Within(dir, s.writable...) && !slices.ContainsFunc(s.writable, func(path string) bool { return files.Within(path, dir) }) {
		return
	}
	entries, _ := os.ReadDir(dir)
	inClaude := strings.EqualFold(filepath.Base(dir), ".claude")
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		name := strings.ToLower(e.Name())
		switch {
		case slices.Contains(guardedFiles, name) && e.Type().IsRegular():
			s.found = append(s.found, path)
		case name == ".git":
			s.trees = append(s.trees, dir)
		case !e.IsDir() || depth == 1 || name == "node_modules":
		case slices.Contains(guardedDirs, name), inClaude && slices.Contains(claudeDirs, name):
			s.found = append(s.found, path)
		default:
			s.walk(path, depth-1)
		}
	}
}
