package child

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// maxRights is the most descriptors that one sendmsg carries (SCM_MAX_FD).
const maxRights = 253

// maxMessage is far more than the kernel lets a command's arguments be.
const maxMessage = 1 << 30

// wire carries descriptors, and messages behind their length, over a socket pair.
type wire[Out, In order | report] struct {
	conn *net.UnixConn

	sending sync.Mutex

	// One goroutine receives.
	in      *bufio.Reader
	control []byte
	rights  []int
}

// newWire takes over fd.
func newWire[Out, In order | report](fd int) (*wire[Out, In], error) {
	file := os.NewFile(uintptr(fd), "control socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	w := &wire[Out, In]{conn: conn.(*net.UnixConn), control: make([]byte, unix.CmsgSpace(4*maxRights))}
	w.in = bufio.NewReader(w)
	return w, nil
}

// send passes at most maxRights descriptors, which stay open here.
func (w *wire[Out, In]) send(message Out, fds ...int) error {
	out := encode(make([]byte, 4, 64), reflect.ValueOf(message))
	binary.NativeEndian.PutUint32(out, uint32(len(out)-4))
	w.sending.Lock()
	defer w.sending.Unlock()
	if len(fds) > 0 {
		n, _, err := w.conn.WriteMsgUnix(out, unix.UnixRights(fds...), nil)
		if err != nil || n == len(out) {
			return err
		}
		out = out[n:]
	}
	_, err := w.conn.Write(out)
	return err
}

func (w *wire[Out, In]) receive() (message In, err error) {
	var length [4]byte
	if _, err := io.ReadFull(w.in, length[:]); err != nil {
		return message, err
	}
	size := binary.NativeEndian.Uint32(length[:])
	if size > maxMessage {
		return message, errMessage
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(w.in, data); err != nil {
		return message, err
	}
	return unmarshal[In](data)
}

// Read feeds the buffer, and queues the descriptors that arrive.
func (w *wire[Out, In]) Read(p []byte) (int, error) {
	n, controlLen, flags, _, err := w.conn.ReadMsgUnix(p, w.control)
	if err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(w.control[:controlLen])
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		w.rights = append(w.rights, fds...)
	}
	switch {
	case flags&unix.MSG_CTRUNC != 0:
		return 0, os.NewSyscallError("receiving descriptors", unix.EMFILE)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// take returns the n descriptors that came with the last message.
func (w *wire[Out, In]) take(n int) ([]*os.File, error) {
	if n > len(w.rights) {
		return nil, errors.New("descriptors were lost on the way")
	}
	var files []*os.File
	for _, fd := range w.rights[:n] {
		files = append(files, os.NewFile(uintptr(fd), "received descriptor"))
	}
	w.rights = slices.Delete(w.rights, 0, n)
	return files, nil
}

// close is for the receiving goroutine.
func (w *wire[Out, In]) close() {
	w.conn.Close()
	for _, fd := range w.rights {
		unix.Close(fd)
	}
	w.rights = nil
}
