package supervisor

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/procs"
	"github.com/postern/postern/internal/linux/seccomp"
)

// The supervisor does not learn that the command has closed a socket which it
// never used, so it looks for those whenever their number has doubled.
const (
	sweepDelay = 20 * time.Millisecond
	minSweep   = 32
	maxHeld    = 8192 // unconnected sockets at once
)

type kind int

const (
	tcp kind = iota
	udp      // in truth a Unix socket; see connectUDP
	unixStream
)

// socket is the duplicate of one that the command has not yet connected or listened on.
type socket struct {
	inode  uint64
	kind   kind
	ipv6   bool
	serial uint64

	thread, number int // who made it, and its descriptor there; guarded by table.mu

	mu        sync.Mutex // held for the whole of a call
	fd        int        // -1 once dropped
	wildcard  bool       // the command bound it to every address
	connected bool
	done      bool // drop it at release
}

func (s *Supervisor) socket(call *seccomp.Call) {
	const typeFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	family, socketType, protocol := call.Int(0), call.Int(1)&^typeFlags, call.Int(2)
	sock := &socket{ipv6: family == unix.AF_INET6}
	switch {
	case family == unix.AF_UNIX && (socketType == unix.SOCK_STREAM || socketType == unix.SOCK_SEQPACKET):
		sock.kind = unixStream
	case s.isApart(call), family == unix.AF_UNIX || socketType != unix.SOCK_STREAM && socketType != unix.SOCK_DGRAM:
		call.Finish(unix.EACCES)
		return
	case socketType == unix.SOCK_STREAM && (protocol == 0 || protocol == unix.IPPROTO_TCP):
		sock.kind = tcp
	case socketType == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP):
		sock.kind, family, socketType, protocol = udp, unix.AF_UNIX, unix.SOCK_SEQPACKET, 0
	default:
		call.Finish(unix.EPROTONOSUPPORT) // MPTCP, SCTP, ping
		return
	}

	var err error
	if sock.fd, err = unix.Socket(family, socketType|call.Int(1)&unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol); err != nil {
		s.sockets.sweepSoon() // duplicates may be what has used the descriptors up
		call.Finish(err)
		return
	}
	var stat unix.Stat_t
	if err = unix.Fstat(sock.fd, &stat); err == nil && sock.kind == tcp {
		// Undoing this takes a capability, and accepted sockets inherit it.
		err = unix.BindToDevice(sock.fd, "lo")
	}
	sock.inode, sock.thread = stat.Ino, call.Thread()
	if err == nil {
		err = s.sockets.add(sock, func() (int, error) { return call.Give(sock.fd, call.Int(1)&unix.SOCK_CLOEXEC != 0) })
	}
	if err != nil {
		unix.Close(sock.fd)
		call.Finish(err)
		return
	}
	call.Return(sock.number)
}

// isApart reports whether a sandbox inside this one has cut the caller off from
// the network. A socket made here would undo that.
func (s *Supervisor) isApart(call *seccomp.Call) bool {
	theirs := netNSOf(procDir(call.Thread()))
	return theirs != "" && s.netNS != "" && theirs != s.netNS
}

// table holds the duplicates. One must go as soon as it is not needed, or the
// command's close would close nothing.
type table struct {
	root int

	mu       sync.Mutex
	held     map[uint64]*socket // by inode; nil once closed
	made     uint64
	sweepAt  int
	sweepDue bool
}

// add calls give, which puts the socket in the command, so that no sweep can
// fall between that and the entry.
func (t *table) add(sock *socket, give func() (int, error)) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.held) >= t.sweepAt {
		t.sweepLocked()
	}
	if t.held == nil || len(t.held) >= maxHeld {
		return unix.EMFILE
	}
	if sock.number, err = give(); err == nil {
		t.made++
		sock.serial, t.held[sock.inode] = t.made, sock
	}
	return err
}

// acquire returns the socket, locked, or nil if it is not held.
func (t *table) acquire(inode uint64) *socket {
	t.mu.Lock()
	sock := t.held[inode]
	t.mu.Unlock()
	if sock == nil {
		return nil
	}
	if sock.mu.Lock(); sock.fd < 0 {
		sock.mu.Unlock()
		return nil
	}
	return sock
}

// acquireMadeBy is acquire for the last socket that thread got under a number.
func (t *table) acquireMadeBy(thread, number int) *socket {
	last := &socket{}
	t.mu.Lock()
	for _, sock := range t.held {
		if sock.thread == thread && sock.number == number && sock.serial > last.serial {
			last = sock
		}
	}
	t.mu.Unlock()
	return t.acquire(last.inode)
}

func (t *table) release(sock *socket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer sock.mu.Unlock()
	if sock.done || t.held == nil {
		t.dropLocked(sock)
	}
}

// dropLocked needs both locks.
func (t *table) dropLocked(sock *socket) {
	unix.Close(sock.fd)
	sock.fd = -1
	delete(t.held, sock.inode)
}

// sweep drops the sockets that the command has closed.
func (t *table) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweepLocked()
}

// sweepSoon follows a failed connect, after which a socket is nearly always
// closed. Its duplicate would keep it in the command's epoll sets.
func (t *table) sweepSoon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.sweepDue {
		t.sweepDue = true
		time.AfterFunc(sweepDelay, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.sweepDue = false
			t.sweepLocked()
		})
	}
}

func (t *table) sweepLocked() {
	open := sync.OnceValue(func() map[string]bool { return openFiles(procs.Descendants(t.root)) })
	for _, sock := range t.held {
		name := "socket:[" + strconv.FormatUint(sock.inode, 10) + "]"
		link, err := os.Readlink(procDir(sock.thread) + "/fd/" + strconv.Itoa(sock.number))
		// Of a process that cannot be inspected, only the latest are kept.
		if link == name || os.IsPermission(err) && t.made-sock.serial < minSweep || open()[name] {
			continue
		}
		if sock.mu.TryLock() { // else it is in a call
			t.dropLocked(sock)
			sock.mu.Unlock()
		}
	}
	t.sweepAt = min(max(minSweep, 2*len(t.held)), maxHeld)
}

func openFiles(pids []int) map[string]bool {
	open := map[string]bool{}
	for _, pid := range pids {
		entries, _ := os.ReadDir(procDir(pid) + "/fd")
		for _, e := range entries {
			link, _ := os.Readlink(procDir(pid) + "/fd/" + e.Name())
			open[link] = true
		}
	}
	return open
}

func (t *table) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, sock := range t.held {
		if sock.mu.TryLock() { // else release drops it
			t.dropLocked(sock)
			sock.mu.Unlock()
		}
	}
	t.held = nil
}
