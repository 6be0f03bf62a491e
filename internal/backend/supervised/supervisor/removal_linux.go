package supervisor

import (
	"bytes"
	"maps"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/linux/seccomp"
)

// maxOpened bounds the descriptors that [memories] holds.
const maxOpened = 64

// guardRemoval keeps a hidden socket in its place, as the mount over it does in a
// namespace. A program such as gpg-agent takes a socket that it cannot connect to
// for a stale one, and would replace it, which cuts the host's server off for good.
//
// This spares the host an accident. It is no rule: another thread can change the
// path after the check, and the command can remove any other file of its user's.
func (s *Supervisor) guardRemoval(call *seccomp.Call, pointer uint64) {
	path := s.memories.readPath(call.Thread(), pointer)
	if !s.Hidden.MayBeAt(path) {
		call.Continue()
		return
	}
	real, served := s.Hidden.Served(asSeenBy(call.Thread(), path))
	if !served {
		call.Continue()
		return
	}
	if _, told := s.guarded.LoadOrStore(real, true); !told {
		shown := event.Printable(real)
		s.Warn("kept the command from removing the host's socket " + shown + "; to let it use that socket: --allow-socket " + shown)
	}
	call.Finish(unix.EBUSY)
}

// asSeenBy returns a name by which this process finds what path means to a thread.
func asSeenBy(thread int, path string) string {
	if !strings.HasPrefix(path, "/") {
		return procDir(thread) + "/cwd/" + path
	}
	if root := procDir(thread) + "/root"; unix.Access(root, unix.F_OK) == nil {
		return root + path
	}
	return path
}

// memories keeps processes readable that have closed themselves to this one, as
// gpg-agent does. The kernel checks only when /proc/PID/mem is opened.
type memories struct {
	mu     sync.Mutex
	opened map[int]*os.File // by process
}

// open is for a thread that is about to make its process unreadable.
func (m *memories) open(thread int) {
	file, err := os.Open(procDir(thread) + "/mem")
	if err != nil {
		return
	}
	process := processOf(thread)
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.opened, func(pid int, old *os.File) bool {
		gone := pid == process || unix.Kill(pid, 0) == unix.ESRCH
		if gone {
			old.Close()
		}
		return gone
	})
	if m.opened == nil || len(m.opened) >= maxOpened {
		file.Close()
		return
	}
	m.opened[process] = file
}

// readPath returns the string at pointer, or "" if the thread is unreadable.
func (m *memories) readPath(thread int, pointer uint64) string {
	var buffer [unix.PathMax]byte
	offset := int64(pointer & math.MaxInt64)
	// A read that meets the end of the mapping returns what lay before it.
	if fd, err := unix.Open(procDir(thread)+"/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Pread(fd, buffer[:], offset)
		unix.Close(fd)
	} else if file := m.of(processOf(thread)); file != nil {
		_, _ = file.ReadAt(buffer[:], offset)
	}
	path, _, _ := bytes.Cut(buffer[:], []byte{0})
	return string(path)
}

func (m *memories) of(process int) *os.File {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.opened[process]
}

func (m *memories) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, file := range m.opened {
		file.Close()
	}
	m.opened = nil
}

func processOf(thread int) int {
	status, _ := os.ReadFile(procDir(thread) + "/status")
	for line := range strings.Lines(string(status)) {
		if value, ok := strings.CutPrefix(line, "Tgid:"); ok {
			process, _ := strconv.Atoi(strings.TrimSpace(value))
			return process
		}
	}
	return thread
}

// removedPath returns where the path of a call to unlink or unlinkat is in the caller.
func removedPath(call *seccomp.Call) (pointer uint64, ok bool) {
	if call.Number() == unix.SYS_UNLINKAT {
		return call.Pointer(1), true
	}
	unlink, ok := seccomp.Unlink()
	return call.Pointer(0), ok && call.Number() == int(unlink)
}
