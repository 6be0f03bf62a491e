// Package supervisor is mode seccomp's stand-in for a network namespace. It
// answers the command's socket, connect, bind and listen calls.
//
// It makes each inet socket itself, tied to the loopback device, hands it in, and
// keeps a duplicate. It connects that duplicate from its own copy of the address,
// to the proxy or to a server of the command's. So no check can be outrun by a
// thread that rewrites an address or swaps a descriptor: what the kernel is left
// to do is harmless on any socket.
package supervisor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/files/mounts"
	"github.com/postern/postern/internal/linux/seccomp"
	"github.com/postern/postern/proxy"
)

// Options describe one sandbox.
type Options struct {
	Proxy  proxy.Diverted
	Root   int // the process above all that are supervised
	Hidden *mounts.Hidden
	// ConnectsUnix is set where Landlock cannot guard Unix sockets. The supervisor
	// then makes and connects those too.
	ConnectsUnix bool
	Warn         func(text string)
}

// Supervisor serves one filter.
type Supervisor struct {
	Options
	listener         *seccomp.Listener
	divert4, divert6 netip.AddrPort // the proxy's listeners; divert6 may be zero
	netNS            string
	hosts            map[netip.Addr][]string
	sockets          table
	servers          servers
	memories         memories
	guarded          sync.Map // the paths of the sockets whose removal has been reported

	// connecting is held, for reading, from a connect until its intent is noted.
	connecting sync.RWMutex
	intents    sync.Map // by the connection's source
}

// New opens the proxy's listeners on the host's loopback.
func New(o Options) (*Supervisor, error) {
	s := &Supervisor{Options: o, hosts: readHosts(), netNS: netNSOf("/proc/thread-self")}
	s.sockets = table{root: o.Root, held: map[uint64]*socket{}, sweepAt: minSweep}
	s.servers = servers{byInode: map[uint64]server{}}
	s.memories = memories{opened: map[int]*os.File{}}
	listen := func(addr netip.Addr) (netip.AddrPort, error) {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
		if err != nil {
			return netip.AddrPort{}, err
		}
		o.Proxy.Serve(l, s.intentOf)
		return netip.AddrPortFrom(addr, uint16(l.Addr().(*net.TCPAddr).Port)), nil
	}
	var err error
	if s.divert4, err = listen(loopback4); err != nil {
		return nil, fmt.Errorf("opening the proxy's port: %w", err)
	}
	s.divert6, _ = listen(netip.IPv6Loopback()) // the host may have no IPv6
	return s, nil
}

// Door returns the address for the command's proxy variables.
func (s *Supervisor) Door() netip.AddrPort { return s.divert4 }

// Serve answers the calls that arrive on a filter's descriptor, until Close.
func (s *Supervisor) Serve(f *os.File) (err error) {
	if s.listener, err = seccomp.NewListener(f); err != nil {
		return err
	}
	go func() {
		defer s.listener.Close() // calls must fail, not wait for nobody
		for {
			call, err := s.listener.Receive()
			if err != nil {
				return
			}
			switch call.Number() {
			case unix.SYS_SOCKET:
				s.socket(call)
			case unix.SYS_SENDTO:
				go s.sendTo(call)
			case unix.SYS_PRCTL:
				s.memories.open(call.Thread())
				call.Continue()
			default:
				go s.answer(call) // a connect may block
			}
		}
	}()
	return nil
}

// Close fails all further calls, and lets go of the command's sockets.
func (s *Supervisor) Close() {
	if s.listener != nil {
		s.listener.Close()
	}
	s.sockets.close()
	s.memories.close()
}

func (s *Supervisor) intentOf(conn *net.TCPConn) (proxy.Intent, bool) {
	source := unmapped(conn.RemoteAddr().(*net.TCPAddr).AddrPort())
	intent, ok := s.intents.LoadAndDelete(source)
	if !ok {
		s.connecting.Lock()
		intent, ok = s.intents.LoadAndDelete(source)
		s.connecting.Unlock()
	}
	if !ok {
		return proxy.Intent{}, false
	}
	return intent.(proxy.Intent), true
}

// answer handles connect, bind, listen and removals.
func (s *Supervisor) answer(call *seccomp.Call) {
	if pointer, ok := removedPath(call); ok {
		s.guardRemoval(call, pointer)
		return
	}
	args, err := readArguments(call)
	if err != nil {
		s.answerBlind(call, err)
		return
	}
	if call.Number() == unix.SYS_BIND && familyOf(args.address) == unix.AF_UNIX && s.ConnectsUnix {
		s.sockets.sweep() // a duplicate may still hold the name
	}
	sock := s.sockets.acquire(args.inode)
	if sock == nil {
		s.answerUnheld(call, args)
		return
	}
	if call.Number() == unix.SYS_CONNECT {
		s.finishConnect(call, sock, func() error {
			switch sock.kind {
			case tcp:
				return s.connectTCP(call, sock, args.address)
			case udp:
				return s.connectUDP(sock, args.address)
			default:
				return s.connectUnix(call, sock, args.address)
			}
		})
		return
	}
	s.bindOrListen(call, sock, args.address)
}

// bindOrListen releases sock before it answers, since the caller may close its
// own descriptor at once and expect the port to be free.
func (s *Supervisor) bindOrListen(call *seccomp.Call, sock *socket, address []byte) {
	var err error
	switch bind := call.Number() == unix.SYS_BIND; {
	case sock.kind == unixStream:
		if !bind {
			s.servers.add(sock.inode, server{})
			sock.done = true
		}
		s.sockets.release(sock)
		call.Continue()
		return
	case sock.kind == udp:
		err = unix.EPERM
	case bind:
		err = s.bind(call, sock, address)
	default:
		err = s.listen(sock, call.Int(1))
	}
	s.sockets.release(sock)
	call.Finish(err)
}

// finishConnect releases sock. It keeps a success that a signal kept from the
// caller, for when the call is restarted.
func (s *Supervisor) finishConnect(call *seccomp.Call, sock *socket, connect func() error) {
	defer s.sockets.release(sock)
	var err error
	if !sock.connected {
		err = connect()
	}
	sock.connected = err == nil || begun(err) && sock.kind == tcp
	if sock.done = call.Finish(err) && sock.connected; !sock.done {
		s.sockets.sweepSoon()
	}
}

// answerUnheld is for a socket that is in use already, or that the kernel made.
func (s *Supervisor) answerUnheld(call *seccomp.Call, args arguments) {
	family := familyOf(args.address)
	inet := family == unix.AF_INET || family == unix.AF_INET6
	switch connect := call.Number() == unix.SYS_CONNECT; {
	case !args.isSocket:
		call.Finish(unix.ENOTSOCK)
	case inet && connect:
		call.Finish(unix.EISCONN)
	case inet:
		call.Finish(unix.EINVAL)
	case !connect || !s.ConnectsUnix:
		call.Continue()
	case family == unix.AF_NETLINK:
		call.Finish(nil) // the kernel is the peer in any case
	default:
		call.Finish(unix.EISCONN)
	}
}

// answerBlind is for a caller whose memory is closed to this process, as after
// it has dropped root. If it connects the socket that it made last, the best
// guess is the address in its proxy variables, where the gate decides as ever.
func (s *Supervisor) answerBlind(call *seccomp.Call, err error) {
	if !errors.Is(err, unix.EACCES) {
		s.sockets.sweepSoon()
		call.Finish(err)
		return
	}
	connect := call.Number() == unix.SYS_CONNECT
	sock := s.sockets.acquireMadeBy(call.Thread(), call.Int(0))
	switch {
	case sock == nil && (!connect || !s.ConnectsUnix):
		call.Continue()
	case sock == nil:
		call.Finish(unix.EACCES)
	case sock.kind == unixStream && !connect:
		s.bindOrListen(call, sock, nil)
	case sock.kind == tcp && connect && call.Int(2) == sock.addressSize():
		s.finishConnect(call, sock, func() error { return s.divert(call, sock, proxy.Intent{To: s.divert4, Door: true}) })
	default:
		// The number may be another socket's by now, and this one closed.
		sock.done = sock.kind == tcp && !s.ConnectsUnix && call.Int(2) != sock.addressSize()
		stale := sock.done
		s.sockets.release(sock)
		if stale {
			call.Continue()
		} else {
			call.Finish(unix.EACCES)
		}
	}
}
