package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pipeSlots holds a token for each open pipe in the process.
var pipeSlots = make(chan struct{}, maxPipes)

// readPooled waits for bytes and returns at least one, in a buffer that the
// caller puts back. It takes the buffer only when they have come.
func readPooled(conn net.Conn) (buf *buffer, n int, err error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return readHolding(conn)
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	n, err = await(raw.Read, func(fd int) (int, error) {
		buf = buffers.Get().(*buffer)
		n, err := rawIO(unix.SYS_READ, fd, buf[:])
		if n <= 0 {
			buffers.Put(buf)
			buf = nil
		}
		return n, err
	})
	return buf, n, err
}

// await repeats a non-blocking call until it moves bytes, ends or fails.
func await(whenReady func(func(uintptr) bool) error, call func(fd int) (int, error)) (n int, err error) {
	waitErr := whenReady(func(fd uintptr) bool {
		for n, err = call(int(fd)); errors.Is(err, unix.EINTR); {
			n, err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// splice moves bytes inside the kernel until they pause. It returns nil at once
// where it cannot, and the caller goes on copying.
func (f *flow) splice() error {
	src, srcOK := f.src.(*net.TCPConn)
	dst, dstOK := f.dst.(*net.TCPConn)
	if !srcOK || !dstOK {
		return nil
	}
	select {
	case pipeSlots <- struct{}{}:
		defer func() { <-pipeSlots }()
	default:
		return nil
	}
	var pipe [2]int
	if unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller pipe works too

	rawSrc, srcErr := src.SyscallConn()
	rawDst, dstErr := dst.SyscallConn()
	if err := errors.Join(srcErr, dstErr); err != nil {
		return err
	}
	defer func() { _ = src.SetReadDeadline(time.Time{}) }()
	for {
		_ = src.SetReadDeadline(time.Now().Add(pipeIdle))
		held, err := await(rawSrc.Read, func(fd int) (int, error) { return splice(fd, pipe[1], pipeSize) })
		if errors.Is(err, os.ErrDeadlineExceeded) || refusesSplice(err) {
			return nil
		}
		if err != nil {
			return err
		}
		for held > 0 {
			n, err := await(rawDst.Write, func(fd int) (int, error) { return splice(pipe[0], fd, held) })
			if err != nil {
				return writeError{err}
			}
			held -= n
			f.moved(n)
		}
	}
}

// splice never blocks, so it is a raw call: the ordinary kind keeps the runtime's
// monitor thread polling, and has it hand the processor to another thread.
func splice(from, to, limit int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_NONBLOCK|unix.SPLICE_F_MOVE)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// rawIO is read or write, raw for the same reason.
func rawIO(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// readConn is conn.Read, by raw calls if conn is a socket.
func readConn(conn net.Conn, p []byte) (int, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok || len(p) == 0 {
		return conn.Read(p)
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	return await(raw.Read, func(fd int) (int, error) { return rawIO(unix.SYS_READ, fd, p) })
}

// writeConn is the same for conn.Write.
func writeConn(conn net.Conn, p []byte) (written int, err error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn.Write(p)
	}
	raw, err := tcp.SyscallConn()
	for err == nil && written < len(p) {
		var n int
		n, err = await(raw.Write, func(fd int) (int, error) { return rawIO(unix.SYS_WRITE, fd, p[written:]) })
		written += n
	}
	return written, err
}

// refusesSplice recognises an outer sandbox or a kernel without the call.
func refusesSplice(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL)
}

// wasReset reports whether conn, which this side has not half-closed, is gone
// in both directions.
func wasReset(conn *net.TCPConn) bool { return polls(conn, unix.POLLHUP) }

const canPoll = true

// hasInput reports whether a read would not wait.
func hasInput(conn *net.TCPConn) bool { return polls(conn, unix.POLLIN) }

// hasPending reports whether a connection is waiting to be accepted.
func hasPending(l *net.TCPListener) bool { return polls(l, unix.POLLIN) }

func polls(socket syscall.Conn, event int16) (set bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			fds := []unix.PollFd{{Fd: int32(fd), Events: event}}
			for errno := unix.EINTR; errno == unix.EINTR; {
				_, _, errno = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), 1, uintptr(unsafe.Pointer(&unix.Timespec{})), 0, 0, 0)
			}
			set = fds[0].Revents&event != 0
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
