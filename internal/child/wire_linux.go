package child

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// maxRights is the most descriptors that one sendmsg carries (SCM_MAX_FD).
const maxRights = 253

// wire carries messages and descriptors over a socket pair. It uses gob, which
// unlike JSON keeps arguments and paths that are not UTF-8.
type wire[Out, In order | report] struct {
	conn *net.UnixConn

	sending sync.Mutex
	out     bytes.Buffer
	encoder *gob.Encoder

	// One goroutine receives.
	decoder *gob.Decoder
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
	w.encoder, w.decoder = gob.NewEncoder(&w.out), gob.NewDecoder(w)
	return w, nil
}

// send passes at most maxRights descriptors, which stay open here.
func (w *wire[Out, In]) send(message Out, fds ...int) error {
	w.sending.Lock()
	defer w.sending.Unlock()
	w.out.Reset()
	if err := w.encoder.Encode(message); err != nil {
		return err
	}
	if len(fds) > 0 {
		if _, _, err := w.conn.WriteMsgUnix(w.out.Next(1), unix.UnixRights(fds...), nil); err != nil {
			return err
		}
	}
	_, err := w.conn.Write(w.out.Bytes())
	return err
}

func (w *wire[Out, In]) receive() (message In, err error) {
	err = w.decoder.Decode(&message)
	return message, err
}

// Read feeds the decoder, and queues the descriptors that arrive.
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
