package supervisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/seccomp"
)

// connectUnix is for kernels whose Landlock cannot guard Unix sockets. A path is
// resolved once, and the very file that was checked is connected to.
func (s *Supervisor) connectUnix(call *seccomp.Call, sock *socket, address []byte) error {
	if familyOf(address) != unix.AF_UNIX || len(address) < 3 {
		return unix.EINVAL
	}
	// A name, which the kernel picks unless it has one, tells postern's control
	// sockets that this peer is confined, though its credentials are postern's.
	if err := unix.Bind(sock.fd, &unix.SockaddrUnix{}); err != nil { // it succeeds on one that has a name
		return err
	}
	name := address[2:]
	if name[0] == 0 {
		if !s.ownsAbstract(name) {
			return unix.ECONNREFUSED
		}
		return asCaller(call.Thread(), func() error { return connectFor(call, sock.fd, &unix.SockaddrUnix{Name: "@" + string(name[1:])}) })
	}

	name, _, _ = bytes.Cut(name, []byte{0})
	start, path := "/cwd", string(name)
	if own, ok := strings.CutPrefix(path, "/proc/self/"); ok {
		start, path = "", own
	} else if name[0] == '/' {
		start, path = "/root", "."+path
	}
	// The start is opened with this process's rights if need be, the rest with the caller's.
	var dir int
	openStart := func() (err error) {
		dir, err = unix.Open(procDir(call.Thread())+start, unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	}
	if openStart() != nil {
		if err := asCaller(call.Thread(), openStart); err != nil {
			return err
		}
	}
	defer unix.Close(dir)
	return asCaller(call.Thread(), func() error {
		fd, err := unix.Openat(dir, path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if s.Hidden.Has(fd) {
			return unix.EACCES
		}
		return connectFor(call, sock.fd, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(fd)})
	})
}

// ownsAbstract reports whether the command is who listens on an abstract name.
// The listing shows NUL as @, so every name that looks the same must be its own.
func (s *Supervisor) ownsAbstract(name []byte) (owns bool) {
	shown := strings.ReplaceAll(string(name), "\x00", "@")
	for _, l := range unixListeners() {
		if l.name == shown {
			if owns = s.servers.has(l.inode); !owns {
				return false
			}
		}
	}
	return owns
}

type unixListener struct {
	inode uint64
	name  string
}

func unixListeners() (found []unixListener) {
	const flagsField, inodeField, listening = 3, 6, "00010000"
	listing, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(listing)) {
		if f := strings.Fields(line); len(f) > inodeField && f[flagsField] == listening {
			inode, _ := strconv.ParseUint(f[inodeField], 10, 64)
			_, name, _ := strings.Cut(line[strings.Index(line, listening):], " "+f[inodeField]+" ")
			found = append(found, unixListener{inode, strings.TrimSuffix(name, "\n")})
		}
	}
	return found
}
