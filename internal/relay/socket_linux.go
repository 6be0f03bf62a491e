package relay

import (
	"io"
	"net"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// transfer is one read or write on a socket. It never blocks, so it is a raw
// call: the ordinary kind keeps the runtime's monitor thread polling, and has it
// hand the processor to another thread. With ordinary calls, a tunnel's traffic
// takes a fifth more processor time (BenchmarkProcessorTime/tunnelled and /download).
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
	t.call = call
	t.p = p
	if call == unix.SYS_READ {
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

// Read is conn.Read, but cheaper if conn is a bare socket.
func Read(conn net.Conn, p []byte) (int, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok || len(p) == 0 {
		return conn.Read(p)
	}
	_, n, err := move(tcp, unix.SYS_READ, p)
	return n, err
}

// Write is conn.Write, but cheaper if conn is a bare socket.
func Write(conn net.Conn, p []byte) (written int, err error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn.Write(p)
	}
	for n := 0; err == nil && written < len(p); written += n {
		_, n, err = move(tcp, unix.SYS_WRITE, p[written:])
	}
	return written, err
}
