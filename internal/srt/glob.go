package srt

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

func isGlob(entry string) bool { return strings.ContainsAny(entry, "*?[]") }

// A matcher walks only the directories that its pattern can still match in.
type matcher struct {
	// deny follows symlinks, and takes a directory that it cannot list for a match.
	deny    bool
	visited map[visit]bool
	matches []string
}

type visit struct {
	dir   string // real, so that a loop of symlinks ends
	parts int    // left to match
}

// glob returns what a pattern matches. * and ? stay inside a name, and a
// component ** stands for any number of directories.
func (h Host) glob(pattern string, deny bool) ([]string, error) {
	split := strings.LastIndexByte(pattern[:strings.IndexAny(pattern, "*?[]")], '/') + 1
	base, err := h.absolute(pattern[:split])
	if err != nil {
		return nil, err
	}
	parts := strings.Split(path.Clean(strings.ReplaceAll(pattern[split:], `\`, `\\`)), "/")
	for _, part := range parts {
		if _, err := path.Match(part, ""); err != nil || part == ".." || part != "**" && strings.Contains(part, "**") {
			return nil, errors.New("not a pattern that postern can expand: close each [, put ** between slashes, and use no .. after a wildcard")
		}
	}
	if base == "/" && slices.Contains(parts, "**") {
		return nil, errors.New("it would search every file system; start it with a directory")
	}
	m := matcher{deny: deny, visited: map[visit]bool{}}
	if real := realPath(base); real != "" && (deny || real == base) {
		m.walk(real, parts)
	}
	return m.matches, nil
}

func (m *matcher) walk(dir string, parts []string) {
	if len(parts) == 0 {
		m.matches = append(m.matches, dir)
		return
	}
	if m.visited[visit{dir, len(parts)}] {
		return
	}
	m.visited[visit{dir, len(parts)}] = true
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrPermission) && m.deny {
		m.matches = append(m.matches, dir)
	}
	m.match(dir, entries, parts)
}

func (m *matcher) match(dir string, entries []fs.DirEntry, parts []string) {
	rest := parts[1:]
	if parts[0] == "**" && len(rest) > 0 {
		m.match(dir, entries, rest)
		rest = parts
	}
	for _, e := range entries {
		isLink := e.Type()&fs.ModeSymlink != 0
		if len(rest) > 0 && !e.IsDir() && !isLink {
			continue
		}
		if ok, _ := path.Match(parts[0], e.Name()); !ok {
			continue
		}
		child := filepath.Join(dir, e.Name())
		switch {
		case !isLink || len(rest) == 0:
			m.walk(child, rest)
		case m.deny:
			// A link to the root, such as Wine's drive Z, would lead through every file system.
			if real := realPath(child); real != "/" && isDir(real) {
				m.walk(real, rest)
			}
		}
	}
}
