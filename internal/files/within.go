package files

import (
	"slices"
	"strings"
)

// Within reports whether path is one of dirs or below one. It compares text only,
// so all must be clean, with / between their parts.
func Within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
	})
}
