package filerules

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxGitFile bounds what is read of a file that an earlier run may have written.
const maxGitFile = 1 << 20

// gitFiles returns what makes git run programs, for a command in dir: in the
// repository there, which may not be made if there is none, and in those around it.
func gitFiles(dir string) (paths []string) {
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		dir = real
	}
	var gitDirs []string
	for at := dir; ; at = filepath.Dir(at) {
		git := filepath.Join(at, ".git")
		if _, err := os.Stat(filepath.Join(git, "HEAD")); err == nil {
			gitDirs = append(gitDirs, git)
		} else if target, ok := strings.CutPrefix(readText(git), "gitdir: "); ok {
			paths, gitDirs = append(paths, git), append(gitDirs, from(at, target))
		} else if at == dir {
			paths = append(paths, git)
		}
		if at == filepath.Dir(at) {
			break
		}
	}

	seen := map[string]bool{}
	for ; len(gitDirs) > 0; gitDirs = gitDirs[1:] {
		git := gitDirs[0]
		real, err := filepath.EvalSymlinks(git)
		if err != nil {
			paths = append(paths, git)
			continue
		} else if seen[real] {
			paths = append(paths, filepath.Join(git, "config")) // holds this way to it too
			continue
		}
		seen[real] = true
		// A commondir file would lead git to other hooks and another config.
		paths = append(paths, under(git, "hooks", "config", "commondir")...)
		common := from(real, readText(filepath.Join(git, "commondir")))
		if common != real {
			gitDirs = append(gitDirs, common)
		}
		config, extra := readText(filepath.Join(common, "config")), under(git, "config.worktree")
		if !strings.Contains(strings.ToLower(config), "worktreeconfig") {
			extra = existing(extra)
		}
		paths = append(paths, extra...)
		tree := filepath.Dir(common)
		if named := setting(config, "worktree"); named != "" {
			// A submodule's own .git file says where its config is.
			if tree = from(common, named); readText(filepath.Join(tree, ".git")) != "" {
				paths = append(paths, filepath.Join(tree, ".git"))
			}
		}
		if hooks := setting(config, "hookspath"); hooks != "" && hooks[0] != '~' {
			paths = append(paths, from(tree, hooks))
		}
		hooks, _ := os.ReadDir(filepath.Join(git, "hooks"))
		for _, hook := range hooks {
			if hook.Type()&fs.ModeSymlink != 0 {
				paths = append(paths, filepath.Join(git, "hooks", hook.Name()))
			}
		}
		for _, parent := range under(git, "modules", "worktrees") {
			found, closed := gitDirsBelow(parent, false)
			gitDirs, paths = append(gitDirs, found...), append(paths, closed...)
		}
	}
	return paths
}

// gitDirsBelow also returns what it cannot look into, or will not: symlinks.
// A submodule's name may hold slashes, and an earlier run could have made a part
// of it look like a git directory, so the search goes on inside each.
func gitDirsBelow(dir string, isGitDir bool) (found, closed []string) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, []string{dir}
	}
	for _, e := range entries {
		child := filepath.Join(dir, e.Name())
		switch {
		case isGitDir && slices.Contains([]string{"objects", "refs", "logs", "lfs", "hooks", "modules", "worktrees"}, e.Name()):
		case e.Type()&fs.ModeSymlink != 0 && !isGitDir:
			closed = append(closed, child)
		case e.IsDir():
			// Not HEAD, which an earlier run could have removed.
			isRepository := len(existing(under(child, "config", "commondir"))) > 0
			if isRepository {
				found = append(found, child)
			}
			f, c := gitDirsBelow(child, isRepository)
			found, closed = slices.Concat(found, f), slices.Concat(closed, c)
		}
	}
	return found, closed
}

// setting returns the last value of a key in any section, in the plain form that git writes.
func setting(config, key string) (value string) {
	for line := range strings.Lines(config) {
		if k, v, ok := strings.Cut(line, "="); ok && strings.EqualFold(strings.TrimSpace(k), key) {
			value = strings.Trim(strings.TrimSpace(v), `"`)
		}
	}
	return value
}

// readText returns nothing for what is no regular file: a FIFO would stall the start.
func readText(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxGitFile))
	return strings.TrimSpace(string(text))
}

// from returns path, which is relative to the real directory dir unless it is absolute.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
