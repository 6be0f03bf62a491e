package sandbox

import (
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
)

// refusals brings what the firewall stops to the gate's notice.
//
// The firewall sends connections to unlisted addresses to a spare port, where
// they fail because nothing listens. When the rules are not known in advance, or
// the kernel cannot report, postern listens there too, and the gate decides.
type refusals struct {
	wall     *confined
	reports  *os.File // nil if the kernel makes none
	captured atomic.Bool

	mu     sync.Mutex // held while reports are read
	spares []*os.File
	warned bool
}

// keep returns a copy of a descriptor that is about to be closed.
func keep(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

func (r *refusals) addSpare(f *os.File) error {
	spare, err := keep(f)
	if err == nil {
		r.spares = append(r.spares, spare)
	}
	return err
}

func (r *refusals) watch(f *os.File) (err error) {
	if r.reports, err = keep(f); err != nil {
		return err
	}
	raw, err := r.reports.SyscallConn()
	if err == nil {
		go raw.Read(func(fd uintptr) bool { r.read(fd); return false }) //nolint:errcheck // until close
	}
	return err
}

func (r *refusals) read(fd uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := firewall.ReadRefusals(int(fd), func(to netip.AddrPort, udp bool) {
		if udp {
			r.wall.proxy.Diverted().RefuseDatagram(to)
		} else if !r.captured.Load() {
			r.wall.proxy.Diverted().RefusedByFirewall(to)
		}
	})
	if lost && !r.warned {
		r.warned = true
		r.wall.run.journal.Warn("packets were refused faster than they could be recorded, so the log lacks some")
	}
}

// flush returns when all that was refused so far is recorded.
func (r *refusals) flush() {
	if r.reports != nil {
		if raw, err := r.reports.SyscallConn(); err == nil {
			_ = raw.Control(r.read)
		}
	}
}

// captureAll has every connection reach the gate from now on.
func (r *refusals) captureAll() error {
	r.flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; len(r.spares) > 0; r.spares = r.spares[1:] {
		if err := unix.Listen(int(r.spares[0].Fd()), unix.SOMAXCONN); err != nil {
			return err
		}
		l, err := net.FileListener(r.spares[0])
		if err != nil {
			return err
		}
		r.spares[0].Close()
		r.wall.proxy.ServeCaptured(l.(*net.TCPListener), firewall.OriginalDest)
	}
	r.captured.Store(true)
	return nil
}

func (r *refusals) close() {
	r.flush()
	r.reports.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	closeFiles(r.spares)
	r.spares = nil
}
