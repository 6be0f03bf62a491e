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
			if !files.Within(path, holder.Mountpoint) {
				continue
			}
			inFS := filepath.Join(holder.Root, strings.TrimPrefix(path, holder.Mountpoint))
			for _, part := range t {
				if sameDevice(part, holder) && files.Within(part.Root, inFS) {
					add(files.Alias{Path: part.Mountpoint, Of: filepath.Join(path, strings.TrimPrefix(part.Root, inFS))})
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
