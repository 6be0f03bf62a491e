package mounts

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// maxIncludeDepth is ssh's own limit.
const maxIncludeDepth = 16

// AddSSHConfigs adds to files a copy of each file that ssh's system
// configuration includes. ssh refuses one that is not root's or the user's, and
// in an ordinary user's namespace root's files seem to be nobody's.
func AddSSHConfigs(files map[string]string) {
	if text, err := os.ReadFile("/etc/ssh/ssh_config"); err == nil {
		addIncludes(files, string(text), 0)
	}
}

func addIncludes(files map[string]string, config string, depth int) {
	for line := range strings.Lines(config) {
		words := strings.Fields(strings.Replace(line, "=", " ", 1))
		if len(words) < 2 || !strings.EqualFold(words[0], "Include") || depth >= maxIncludeDepth {
			continue
		}
		for _, pattern := range words[1:] {
			if pattern = strings.Trim(pattern, `"`); !filepath.IsAbs(pattern) {
				pattern = "/etc/ssh/" + pattern
			}
			paths, _ := filepath.Glob(pattern)
			for _, path := range paths {
				// A file that others can write stays as it is, for ssh to refuse.
				info, err := os.Stat(path)
				if _, done := files[path]; done || err != nil || !info.Mode().IsRegular() || info.Mode()&0o022 != 0 {
					continue
				}
				if text, err := os.ReadFile(path); err == nil {
					files[path] = string(text)
					addIncludes(files, string(text), depth+1)
				}
			}
		}
	}
}

// AddAccount adds to files an /etc/passwd that lists the user, if it does not.
// A directory service would have answered on a socket that is hidden.
func AddAccount(files map[string]string, name, home, shell string) {
	passwd, err := os.ReadFile("/etc/passwd")
	if err != nil || name == "" || strings.ContainsAny(name+home+shell, ":\n") {
		return
	}
	uid := fmt.Sprint(os.Geteuid())
	for line := range strings.Lines(string(passwd)) {
		if f := strings.Split(line, ":"); len(f) > 2 && (f[2] == uid || f[0] == name) {
			return
		}
	}
	files["/etc/passwd"] = fmt.Sprintf("%s\n%s:x:%s:%d::%s:%s\n",
		strings.TrimSuffix(string(passwd), "\n"), name, uid, os.Getegid(), cmp.Or(home, "/"), cmp.Or(shell, "/bin/sh"))
}
