package sandbox

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/child"
)

// widen has the wall bring the proxy all that a new list may allow. What the
// list no longer allows still comes, and the gate refuses it.
func (w *confined) widen(list *allowlist.List, audit bool) error {
	if w.supervisor != nil {
		return nil // it asks the proxy each time
	}
	bridges, wide := bridgesOf(list)
	for _, s := range wide {
		if !slices.ContainsFunc(w.wide, func(had allowlist.Span) bool { return kernelSpan(had) == kernelSpan(s) }) {
			return errors.New("the rule " + s.Rule.String() + " is too wide to bridge while the command runs; list the ports")
		}
	}
	for _, at := range bridges {
		if slices.Contains(w.bridges, at) {
			continue
		}
		f, err := w.process.Listen(at)
		if err == nil {
			err = w.serve(child.InPlace, f)
			f.Close()
		}
		noIPv6 := errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL)
		if err != nil && (at.Addr().Is4() || !noIPv6) {
			return errors.New("cannot bridge a port: " + err.Error())
		}
		w.bridges = append(w.bridges, at)
	}
	if audit || !slices.Equal(list.Addresses(), w.run.list.Addresses()) {
		return w.refusals.captureAll()
	}
	return nil
}

func (w *confined) dialInside(to netip.AddrPort) (*net.TCPConn, error) {
	if w.supervisor != nil {
		at, ok := w.supervisor.Server(to)
		if !ok {
			return nil, unix.ECONNREFUSED
		}
		return dialHost(at)
	}
	f, err := w.process.Socket(to)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var sockaddr unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		sockaddr = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd := int(f.Fd())
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(insideTimeout.Nanoseconds())))
	for err = unix.Connect(fd, sockaddr); errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, sockaddr)
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
