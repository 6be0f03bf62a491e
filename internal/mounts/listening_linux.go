package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Listening returns the paths that the Unix sockets of the calling thread's
// network namespace were bound to. Some may be gone, or no socket, by now.
func Listening() ([]string, error) {
	text, err := os.ReadFile("/proc/thread-self/net/unix")
	if errors.Is(err, fs.ErrNotExist) {
		text, err = os.ReadFile("/proc/net/unix")
	}
	if err != nil {
		return nil, err
	}
	var paths, relative []string
	for _, name := range boundNames(string(text)) {
		if filepath.IsAbs(name) {
			paths = append(paths, name)
		} else {
			relative = append(relative, name)
		}
	}
	if len(relative) == 0 {
		return paths, nil
	}

	// The kernel does not say what a name was relative to: most likely, to where
	// its server still is.
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	tried := map[string]bool{}
	for _, link := range links {
		dir, err := os.Readlink(link)
		if err != nil || tried[dir] {
			continue
		}
		tried[dir] = true
		for _, name := range relative {
			if info, err := os.Lstat(dir + "/" + name); err == nil && info.Mode()&fs.ModeSocket != 0 {
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	return paths, nil
}

// boundNames parses /proc/net/unix, leaving out abstract names, which stay in
// their network namespace.
func boundNames(listing string) (names []string) {
	const columns = 7 // before the name, which may hold spaces
	_, listing, _ = strings.Cut(listing, "\n")
	for line := range strings.Lines(listing) {
		name := strings.TrimSuffix(line, "\n")
		for range columns {
			_, name, _ = strings.Cut(strings.TrimLeft(name, " "), " ")
		}
		if name != "" && name[0] != '@' {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
