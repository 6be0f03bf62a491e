package mounts

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/files"
)

// WayOut is a kept socket, or a directory for sockets, of a known service.
type WayOut struct{ Path, Service string }

// WaysOut returns those among the kept sockets. getenv reads the command's environment.
func (s Sockets) WaysOut(ctx context.Context, getenv func(string) string) ([]WayOut, error) {
	if len(s.Keep) == 0 {
		return nil, nil
	}
	t, err := readTable()
	if err != nil {
		return nil, err
	}
	return unlessStalled(ctx, func() (ways []WayOut) {
		add := func(path string, isDir bool) bool {
			name := serviceAt(path, isDir, getenv)
			if way := (WayOut{path, name}); name != "" && !slices.Contains(ways, way) {
				ways = append(ways, way)
			}
			return name != ""
		}
		for _, kept := range s.Keep {
			info, err := os.Stat(kept)
			if err != nil || add(kept, info.IsDir()) || !info.IsDir() {
				continue
			}
			for _, path := range s.socketsBelow(t, kept) {
				add(path, false)
			}
		}
		return ways
	})
}

// socketsBelow returns the sockets that keeping dir lets the command use.
func (s Sockets) socketsBelow(t table, dir string) []string {
	dirs := resolveAll([]string{dir})
	if len(dirs) == 0 {
		return nil
	}
	budget := maxScanned
	found := slices.Concat(s.find(t), t.socketsIn(dirs[0], 1, &budget))
	return slices.DeleteFunc(found, func(path string) bool {
		info, err := os.Lstat(path)
		return err != nil || info.Mode()&fs.ModeSocket == 0 || !files.Within(path, dirs[0])
	})
}

// serviceAt returns the name of the service that a socket or directory belongs to, or "".
// It looks at both the path as it was given and the real one.
func serviceAt(path string, isDir bool, getenv func(string) string) string {
	paths := append(resolveAll([]string{path}), path)
	for _, s := range services {
		for _, path := range paths {
			if isDir && s.hasDir(path) {
				return s.name
			}
			if !isDir && (s.hasSocket(path) || s.hasDir(filepath.Dir(path))) {
				return s.name
			}
		}
		for _, name := range s.variables {
			for _, named := range resolveAll([]string{socketIn(getenv(name))}) {
				if named == paths[0] || isDir && filepath.Dir(named) == paths[0] {
					return s.name
				}
			}
		}
	}
	return ""
}

// socketIn returns the path in an address such as unix:///a, unix:path=/a,guid=1 or /a,12,0.
func socketIn(address string) string {
	address = strings.TrimPrefix(address, "unix://")
	address = strings.TrimPrefix(address, "unix:path=")
	path, _, _ := strings.Cut(address, ",")
	return path
}
