package mounts

import (
	"path/filepath"
	"slices"
)

// A service is a kind of server that acts for its clients, outside the sandbox.
// All of the host's sockets are hidden, whether or not they are a known service's.
// This table says where more than that is done, and which allowed sockets get a warning.
type service struct {
	name string

	// runtimeDirs are its own directories in a runtime directory such as /run. They
	// are covered whole, so that a socket which it makes later is hidden too.
	runtimeDirs []string
	// runtimeSockets are patterns for its sockets that lie directly in a runtime
	// directory. Where there is one, that directory is covered, for the same reason.
	runtimeSockets []string

	// The rest only serve to recognise an allowed socket, as the two above also do.
	otherDirs    []string // patterns for the name of the directory that holds it
	otherSockets []string // patterns for the socket's own name
	variables    []string // those that name the socket, wherever it is
}

var services = []service{
	{
		name:           "a container engine",
		runtimeDirs:    []string{"docker", "containerd", "podman", "crio", "buildkit", "k3s", "lxd", "incus"},
		runtimeSockets: []string{"*docker*", "*podman*"},
		otherSockets:   []string{"containerd*", "crio*", "buildkit*"},
		variables:      []string{"DOCKER_HOST", "CONTAINER_HOST", "CONTAINERD_ADDRESS", "BUILDKIT_HOST"},
	},
	{name: "libvirt", runtimeDirs: []string{"libvirt"}},
	{
		name:           "D-Bus",
		runtimeDirs:    []string{"dbus"},
		runtimeSockets: []string{"bus"},
		otherSockets:   []string{"system_bus_socket"},
		variables:      []string{"DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"},
	},
	{name: "a name resolver", runtimeDirs: []string{"nscd", "avahi-daemon"}, otherSockets: []string{"io.systemd.Resolve*"}},
	{name: "systemd", runtimeDirs: []string{"systemd"}},
	{name: "snapd", otherSockets: []string{"snapd.socket"}},
	{
		name:        "a terminal multiplexer",
		runtimeDirs: []string{"screen"},
		otherDirs:   []string{"tmux-[0-9]*", "S-*"},
		variables:   []string{"TMUX"},
	},
	{name: "the X server", otherDirs: []string{".X11-unix"}},
	{name: "Tailscale", runtimeDirs: []string{"tailscale"}},
	{name: "GnuPG's network helper", otherSockets: []string{"S.dirmngr"}},
}

func (s service) hasDir(path string) bool {
	return matchesAny(s.runtimeDirs, path) || matchesAny(s.otherDirs, path)
}

func (s service) hasSocket(path string) bool {
	return matchesAny(s.runtimeSockets, path) || matchesAny(s.otherSockets, path)
}

// isRuntimeSocket reports whether path has the name of any service's runtimeSockets.
func isRuntimeSocket(path string) bool {
	return slices.ContainsFunc(services, func(s service) bool { return matchesAny(s.runtimeSockets, path) })
}

// matchesAny reports whether the last part of path matches one of the patterns.
func matchesAny(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := filepath.Match(pattern, filepath.Base(path))
		return matched
	})
}
