package mounts

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/postern/postern/internal/files"
)

// Listening returns the paths that the Unix sockets of this network namespace
// were bound to. Some may be gone, or no socket, by now.
func Listening(ctx context.Context) ([]string, error) {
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

	more, err := unlessStalled(ctx, func() []string { return locate(relative) })
	return append(paths, more...), err
}

// unlessStalled gives up on a search that a file system holds up past ctx. The
// search cannot be interrupted: its goroutine ends when the file system answers.
func unlessStalled[T []string | []WayOut | *Hidden](ctx context.Context, search func() T) (result T, err error) {
	found := make(chan T, 1)
	go func() { found <- search() }()
	select {
	case result = <-found:
		return result, nil
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

// locate looks for sockets with relative names. The kernel does not say what
// they were relative to: most likely, to their server's working directory.
func locate(names []string) (paths []string) {
	t, _ := readTable()
	onRemote := func(dir string) bool {
		return slices.ContainsFunc(t, func(m *mountinfo.Info) bool {
			return m.Mountpoint != "/" && isRemote(m.FSType) && files.Within(dir, m.Mountpoint)
		})
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	tried := map[string]bool{}
	for _, process := range processes {
		dir, err := os.Readlink(process + "/cwd")
		if err != nil || tried[dir] || onRemote(dir) {
			continue
		}
		tried[dir] = true
		for _, name := range names {
			if info, err := os.Lstat(dir + "/" + name); err == nil && info.Mode()&fs.ModeSocket != 0 {
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	return paths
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
