package namespace

import (
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/proxy"
)

// refusals brings what the firewall stops to the gate's notice.
//
// The firewall sends connections to unlisted addresses to a port of their own, where
// they fail because nothing listens. When the rules are not known in advance, or
// the kernel cannot report, postern listens there too, and the gate decides.
type refusals struct {
	proxy    *proxy.Server
	warn     func(text string)
	reports  *os.File // nil if the kernel makes none
	captured atomic.Bool

	mu     sync.Mutex // held while reports are read
	ports  []*os.File // bound, and not listening
	warned bool
}

// duplicate returns a copy of a descriptor that is about to be closed.
func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

func (r *refusals) addPort(f *os.File) error {
	port, err := duplicate(f)
	if err == nil {
		r.ports = append(r.ports, port)
	}
	return err
}

func (r *refusals) watch(f *os.File) (err error) {
	if r.reports, err = duplicate(f); err != nil {
		return err
	}
	raw, err := r.reports.SyscallConn()
	if err == nil {
		// The callback never says that it is done, so Read returns only when close has closed the file.
		go func() {
			_ = raw.Read(func(fd uintptr) bool {
				r.read(fd)
				return false
			})
		}()
	}
	return err
}

func (r *refusals) read(fd uintptr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := firewall.ReadRefusals(int(fd), func(to netip.AddrPort, udp bool) {
		if udp {
			r.proxy.Diverted().RefuseDatagram(to)
		} else if !r.captured.Load() {
			r.proxy.Diverted().RefusedByFirewall(to)
		}
	})
	if lost && !r.warned {
		r.warned = true
		r.warn("packets were refused faster than they could be recorded, so the log lacks some")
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
	for ; len(r.ports) > 0; r.ports = r.ports[1:] {
		if err := unix.Listen(int(r.ports[0].Fd()), unix.SOMAXCONN); err != nil {
			return err
		}
		l, err := net.FileListener(r.ports[0])
		if err != nil {
			return err
		}
		r.ports[0].Close()
		r.proxy.ServeCaptured(l.(*net.TCPListener), firewall.OriginalDest)
	}
	r.captured.Store(true)
	return nil
}

func (r *refusals) close() {
	r.flush()
	r.reports.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, port := range r.ports {
		port.Close()
	}
	r.ports = nil
}
