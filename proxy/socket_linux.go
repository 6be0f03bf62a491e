package proxy

import (
	"io"
	"net"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// transfer is one read or write on a socket. It never blocks, so it is a raw
// call: the ordinary kind keeps the runtime's monitor thread polling, and has it
// hand the processor to another thread.
type transfer struct {
	call  uintptr
	p     []byte  // nil to read into buf
	buf   *buffer // taken only when bytes have come
	n     uintptr
	errno unix.Errno
	try   func(fd uintptr) bool // attempt, bound once
}

var transfers = sync.Pool{New: func() any {
	t := new(transfer)
	t.try = t.attempt
	return t
}}

func (t *transfer) attempt(fd uintptr) (done bool) {
	p := t.p
	if p == nil {
		t.buf = buffers.Get().(*buffer)
		p = t.buf[:]
	}
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		t.n, _, t.errno = unix.RawSyscall(t.call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	}
	if t.buf != nil && (t.errno != 0 || t.n == 0) {
		buffers.Put(t.buf)
		t.buf = nil
	}
	return t.errno != unix.EAGAIN
}

// move waits until a transfer has moved bytes, ended or failed.
func move(conn *net.TCPConn, call uintptr, p []byte) (*buffer, int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	t := transfers.Get().(*transfer)
	defer transfers.Put(t)
	if t.call, t.p = call, p; call == unix.SYS_READ {
		err = raw.Read(t.try)
	} else {
		err = raw.Write(t.try)
	}
	buf := t.buf
	t.p, t.buf = nil, nil
	switch {
	case err != nil:
		return nil, 0, err
	case t.errno != 0:
		return nil, 0, t.errno
	case t.n == 0:
		return nil, 0, io.EOF
	}
	return buf, int(t.n), nil
}

// readPooled waits for bytes and returns at least one, in a buffer that the
// caller puts back.
func readPooled(conn net.Conn) (*buffer, int, error) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		return move(tcp, unix.SYS_READ, nil)
	}
	return readHolding(conn)
}

// readConn is conn.Read, by a transfer if conn is a socket.
func readConn(conn net.Conn, p []byte) (int, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok || len(p) == 0 {
		return conn.Read(p)
	}
	_, n, err := move(tcp, unix.SYS_READ, p)
	return n, err
}

// writeConn is the same for conn.Write.
func writeConn(conn net.Conn, p []byte) (written int, err error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn.Write(p)
	}
	for n := 0; err == nil && written < len(p); written += n {
		_, n, err = move(tcp, unix.SYS_WRITE, p[written:])
	}
	return written, err
}

// wasReset reports whether conn, which this side has not half-closed, is gone
// in both directions, other than by a reset after its clean end. The kernel
// sends one of those for a process that closed its socket a minute ago.
func wasReset(conn *net.TCPConn) bool {
	if !polls(conn, unix.POLLHUP) {
		return false
	}
	var pending int
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pending, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR) })
	}
	return unix.Errno(pending) != unix.EPIPE
}

const canPoll = true

// hasInput reports whether a read would not wait.
func hasInput(conn *net.TCPConn) bool { return polls(conn, unix.POLLIN) }

// hasPending reports whether a connection is waiting to be accepted.
func hasPending(l *net.TCPListener) bool { return polls(l, unix.POLLIN) }

func polls(socket syscall.Conn, event int16) (set bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			poll := unix.PollFd{Fd: int32(fd), Events: event}
			for errno := unix.EINTR; errno == unix.EINTR; {
				_, _, errno = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&unix.Timespec{})), 0, 0, 0)
			}
			set = poll.Revents&event != 0
		})
	}
	return set
}

// peekQueued returns the next byte that conn has received, if there is one.
func peekQueued(conn *net.TCPConn) (first []byte) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			first = make([]byte, 1)
			n, _, _ := unix.Recvfrom(int(fd), first, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			first = first[:max(n, 0)]
		})
	}
	return first
}
