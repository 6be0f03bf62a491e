package mounts

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// entry is one line of mountinfo.
type entry struct {
	device  string
	root    string // the directory of the file system that is mounted
	point   string
	options []string
	fstype  string
}

type table []entry

func readTable() (table, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	return parseTable(string(text)), err
}

func parseTable(text string) (t table) {
	for line := range strings.Lines(text) {
		f := strings.Split(line, " ")
		if dash := slices.Index(f, "-"); dash > 5 && dash+1 < len(f) {
			root := strings.TrimSuffix(unescape(f[3]), "//deleted")
			t = append(t, entry{f[2], root, unescape(f[4]), strings.Split(f[5], ","), f[dash+1]})
		}
	}
	return t
}

// unescape undoes the kernel's \040 for a space, and the like.
func unescape(s string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+3 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c, i = byte(n), i+3
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// aliases returns every path at which the file at path, which holds no symlink,
// may be seen through a mount of its file system.
func (t table) aliases(path string) []string {
	paths := []string{path}
	for _, holder := range t {
		// Any holder may be the visible one. A wrong guess names a file that is
		// no socket.
		if !within(path, holder.point) {
			continue
		}
		inFS := filepath.Join(holder.root, strings.TrimPrefix(path, holder.point))
		for _, other := range t {
			if other.device == holder.device && within(inFS, other.root) {
				paths = append(paths, filepath.Join(other.point, strings.TrimPrefix(inFS, other.root)))
			}
		}
	}
	return paths
}
