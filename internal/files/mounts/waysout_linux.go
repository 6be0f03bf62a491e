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

// A service is a kind of server that acts for its clients, outside the sandbox.
type service struct {
	name     string
	sockets  []string // patterns for the socket's own name
	dirs     []string // patterns for the name of the directory that holds it
	variable []string // those that name its socket, wherever that is
}

var services = []service{
	{
		name:     "a container engine",
		sockets:  []string{"*docker*", "podman*", "containerd*", "crio*", "buildkit*"},
		dirs:     []string{"docker", "podman", "containerd", "crio", "buildkit", "lxd", "incus"},
		variable: []string{"DOCKER_HOST", "CONTAINER_HOST", "CONTAINERD_ADDRESS", "BUILDKIT_HOST"},
	},
	{name: "libvirt", dirs: []string{"libvirt"}},
	{
		name:     "D-Bus",
		sockets:  []string{"bus", "system_bus_socket"},
		dirs:     []string{"dbus"},
		variable: []string{"DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"},
	},
	{name: "a name resolver", sockets: []string{"io.systemd.Resolve*"}, dirs: []string{"nscd", "avahi-daemon"}},
	{name: "systemd", dirs: []string{"systemd"}},
	{name: "snapd", sockets: []string{"snapd.socket"}},
	{name: "a terminal multiplexer", dirs: []string{"tmux-[0-9]*", "screen", "S-*"}, variable: []string{"TMUX"}},
	{name: "the X server", dirs: []string{".X11-unix"}},
	{name: "Tailscale", dirs: []string{"tailscale"}},
	{name: "GnuPG's network helper", sockets: []string{"S.dirmngr"}},
}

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

// serviceAt goes by the name that was given and by the real one. It returns "" for none.
func serviceAt(path string, isDir bool, getenv func(string) string) string {
	paths := append(resolveAll([]string{path}), path)
	for _, s := range services {
		for _, path := range paths {
			if isDir && matchesAny(s.dirs, path) {
				return s.name
			}
			if !isDir && (matchesAny(s.sockets, path) || matchesAny(s.dirs, filepath.Dir(path))) {
				return s.name
			}
		}
		for _, name := range s.variable {
			for _, named := range resolveAll([]string{socketIn(getenv(name))}) {
				if named == paths[0] || isDir && filepath.Dir(named) == paths[0] {
					return s.name
				}
			}
		}
	}
	return ""
}

func matchesAny(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := filepath.Match(pattern, filepath.Base(path))
		return matched
	})
}

// socketIn returns the path in an address such as unix:///a, unix:path=/a,guid=1 or /a,12,0.
func socketIn(address string) string {
	address = strings.TrimPrefix(address, "unix://")
	address = strings.TrimPrefix(address, "unix:path=")
	path, _, _ := strings.Cut(address, ",")
	return path
}
