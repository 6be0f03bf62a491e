package mounts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/files"
)

// Aliases returns a function that lists where else the mounts, as they are now,
// show the file at a real path or a part of it.
func Aliases() (func(path string) []files.Alias, error) {
	t, err := readTable()
	return func(path string) (found []files.Alias) {
		// The table also lists mounts that others hide.
		add := func(a files.Alias) {
			if a.Path != a.Of && !slices.Contains(found, a) && isSameFile(a.Path, a.Of) {
				found = append(found, a)
			}
		}
		for _, alias := range t.aliases(path) {
			add(files.Alias{Path: alias, Of: path})
		}
		for _, holder := range t {
			if !within(path, holder.point) {
				continue
			}
			inFS := filepath.Join(holder.root, strings.TrimPrefix(path, holder.point))
			for _, part := range t {
				if part.device == holder.device && within(part.root, inFS) {
					add(files.Alias{Path: part.point, Of: filepath.Join(path, strings.TrimPrefix(part.root, inFS))})
				}
			}
		}
		return found
	}, err
}

func isSameFile(a, b string) bool {
	one, oneErr := os.Lstat(a)
	other, otherErr := os.Lstat(b)
	return oneErr == nil && otherErr == nil && os.SameFile(one, other)
}
