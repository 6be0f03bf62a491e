package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/files"
)

// maxScanned bounds the entries read in the search of one mount for sockets.
const maxScanned = 4096

// Sockets says which of the host's path sockets to hide. They cross network
// namespaces, and some, such as a container engine's, are a way out.
type Sockets struct {
	Listening  []string // from [Listening]
	Keep       []string // absolute paths of sockets, or of directories of them
	User       int      // the command's
	RuntimeDir string   // XDG_RUNTIME_DIR
	TempDirs   []string // where tmux may keep its sockets
}

// runtimeDirs hold other things too, so only the sockets in them go.
func (s Sockets) runtimeDirs() []string {
	return resolveAll([]string{s.RuntimeDir, "/run/user/" + strconv.Itoa(s.User), "/run", "/var/run"})
}

// daemonDirs belong to one daemon each, and are covered whole.
func (s Sockets) daemonDirs() []string {
	dirs := []string{"/tmp/.X11-unix"}
	for _, dir := range append([]string{"/tmp"}, s.TempDirs...) {
		dirs = append(dirs, dir+"/tmux-"+strconv.Itoa(s.User))
	}
	for _, dir := range s.runtimeDirs() {
		for _, name := range []string{
			"docker", "containerd", "podman", "crio", "buildkit", "k3s", "libvirt", "lxd", "incus",
			"dbus", "systemd", "nscd", "avahi-daemon", "screen", "tailscale",
		} {
			dirs = append(dirs, dir+"/"+name)
		}
	}
	return resolveAll(dirs)
}

// resolveAll returns the real paths of those that exist, each once, in order.
func resolveAll(paths []string) (found []string) {
	for _, path := range paths {
		if !filepath.IsAbs(path) || unix.Access(path, unix.F_OK) != nil {
			continue
		}
		if path, err := filepath.EvalSymlinks(path); err == nil && !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found
}

// Hide covers each socket, and then the directories in which the host may
// replace one: a mount over a file ends with that file. In that order, a
// working directory from before a cover still leads to no socket.
func (s Sockets) Hide() error {
	t, err := readTable()
	if err != nil {
		return err
	}
	keep := resolveAll(s.Keep)
	var hidden []string
	for _, path := range s.find(t) {
		if files.Within(path, keep...) {
			continue
		}
		for _, alias := range t.aliases(path) {
			if slices.Contains(hidden, alias) {
				continue
			}
			if done, err := hideSocket(alias, keep); err != nil {
				return err
			} else if done {
				hidden = append(hidden, alias)
			}
		}
	}
	// As mounts, the kept ones are found by a postern inside this one.
	for _, path := range keep {
		if err := mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil && !unreachable(err) {
			return err
		}
	}
	return s.coverDirs(t, hidden, keep)
}

// find returns the real paths of the sockets that the host serves or mounted in.
func (s Sockets) find(t table) []string {
	var paths []string
	searched := map[string]bool{}
	search := func(dir string, depth int) {
		if !searched[dir] {
			searched[dir] = true
			budget := maxScanned
			paths = append(paths, t.socketsIn(dir, depth, &budget)...)
		}
	}
	for _, dir := range s.runtimeDirs() {
		search(dir, 2)
	}
	for _, m := range t {
		switch {
		case files.Within(m.Mountpoint, "/proc") || files.Within(m.Mountpoint, "/sys") || m.Mountpoint == "/dev" || isRemote(m.FSType):
		case m.FSType == "tmpfs" && m.Mountpoint != "/tmp":
			search(m.Mountpoint, 2)
		case m.Root != "/":
			search(m.Mountpoint, 1)
		}
	}
	for _, path := range s.Listening {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, real)
		} else if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			// Servers such as ssh's ControlMaster bind a temporary name and rename it.
			search(dir, 1)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// isRemote recognises file systems where a look may hang or mount something.
func isRemote(fstype string) bool {
	return strings.HasPrefix(fstype, "nfs") || strings.HasPrefix(fstype, "fuse") ||
		slices.Contains([]string{"autofs", "cifs", "smb3", "ceph", "afs", "lustre", "nsfs"}, fstype)
}

func (t table) isRemotePoint(path string) bool {
	return slices.ContainsFunc(t, func(m *mountinfo.Info) bool { return m.Mountpoint == path && isRemote(m.FSType) })
}

// socketsIn returns the sockets down to depth levels below path, or path if it is no directory.
func (t table) socketsIn(path string, depth int, budget *int) (found []string) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) {
		if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
			return []string{path}
		}
	}
	if err != nil {
		return nil
	}
	dir := os.NewFile(uintptr(fd), path)
	entries, _ := dir.ReadDir(max(*budget, 1))
	dir.Close()
	*budget -= len(entries)
	for _, e := range entries {
		switch child := filepath.Join(path, e.Name()); {
		case e.Type()&fs.ModeSocket != 0:
			found = append(found, child)
		case e.IsDir() && depth > 1 && *budget > 0 && !t.isRemotePoint(child):
			found = append(found, t.socketsIn(child, depth-1, budget)...)
		}
	}
	return found
}

// hideSocket makes connecting to path fail, if it is a socket and not a kept one.
func hideSocket(path string, keep []string) (done bool, err error) {
	err = withHandle(path, func(target string, stat *unix.Stat_t) error {
		if stat.Mode&unix.S_IFMT != unix.S_IFSOCK || slices.ContainsFunc(keep, func(k string) bool {
			var kept unix.Stat_t
			return files.Within(path, k) || unix.Stat(k, &kept) == nil && kept.Dev == stat.Dev && kept.Ino == stat.Ino
		}) {
			return nil
		}
		done = true
		// Not unreachable's to excuse: a security module refuses with EACCES.
		if err := unix.Mount("/dev/null", target, "", unix.MS_BIND, ""); err != nil && !isGone(path, stat) {
			return errors.New(err.Error())
		}
		return nil
	})
	if unreachable(err) {
		return false, nil
	}
	return done, err
}

// isGone reports whether the host has removed the file since stat was taken.
func isGone(path string, stat *unix.Stat_t) bool {
	var now unix.Stat_t
	return unix.Lstat(path, &now) != nil || now.Ino != stat.Ino
}
