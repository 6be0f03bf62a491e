package mounts

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestDaemonDirs(t *testing.T) {
	run, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	covered := []string{
		"docker", "containerd", "podman", "crio", "buildkit", "k3s", "libvirt", "lxd", "incus",
		"dbus", "systemd", "nscd", "avahi-daemon", "screen", "tailscale", "tmux-1234",
	}
	for _, name := range append([]string{"gnupg", "tmux-1", "S-me"}, covered...) {
		if err := os.Mkdir(filepath.Join(run, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for _, dir := range (Sockets{RuntimeDir: run, TempDirs: []string{run}, User: 1234}).daemonDirs() {
		if filepath.Dir(dir) == run {
			got = append(got, filepath.Base(dir))
		}
	}
	slices.Sort(got)
	slices.Sort(covered)
	if !slices.Equal(got, covered) {
		t.Errorf("got %q, want %q", got, covered)
	}
}

func TestServiceOfASocket(t *testing.T) {
	for _, r := range []struct {
		name, service   string
		isRuntimeSocket bool
	}{
		{"docker.sock", "a container engine", true},
		{"my-podman.sock", "a container engine", true},
		{"containerd.sock", "a container engine", false},
		{"k3s/a.sock", "a container engine", false},
		{"bus", "D-Bus", true},
		{"system_bus_socket", "D-Bus", false},
		{"tmux-1000/default", "a terminal multiplexer", false},
		{"busy", "", false},
	} {
		path := "/nonexistent/" + r.name
		service := serviceAt(path, false, func(string) string { return "" })
		if service != r.service || isRuntimeSocket(path) != r.isRuntimeSocket {
			t.Errorf("%s: got %q, %t", r.name, service, isRuntimeSocket(path))
		}
	}
}
