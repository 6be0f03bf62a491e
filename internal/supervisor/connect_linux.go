package supervisor

import (
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/diversion"
)

const dnsPort = 53

func (s *Supervisor) connectTCP(sock *socket, address []byte) error {
	to, err := sock.parseInet(address)
	if err != nil {
		return err
	}
	if to.Addr().IsUnspecified() { // which the kernel takes for loopback
		to = netip.AddrPortFrom(loopbackLike(to.Addr()), to.Port())
	}
	if to == s.divert4 {
		return s.divert(sock, diversion.Intent{To: to, Door: true})
	}
	if at, ok := s.servers.find(to, sock.ipv6); ok {
		return sock.connect(at)
	}
	if to.Addr().IsLoopback() && to.Port() != dnsPort && !s.Proxy.Bridges(to) {
		return unix.ECONNREFUSED // as in a namespace, where the host's loopback does not exist
	}
	return s.divert(sock, diversion.Intent{To: to, Names: s.hosts()[to.Addr()]})
}

func loopbackLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return loopback4
	}
	return netip.IPv6Loopback()
}

// divert connects the socket to the proxy, and notes what it was meant for.
func (s *Supervisor) divert(sock *socket, intent diversion.Intent) error {
	at := s.divert4
	if sock.ipv6 && s.divert6.IsValid() && intent.To.Addr().Is6() && !sock.local().Addr().Is4() {
		at = s.divert6
	}
	s.connecting.RLock()
	defer s.connecting.RUnlock()
	err := sock.connect(at)
	if err == nil || err == unix.EINPROGRESS {
		s.intents.Store(sock.local(), intent)
	}
	return err
}

// connect blocks if the command's socket does. On loopback the result is nearly
// always known at once, and is then returned for a non-blocking socket too.
func (sock *socket) connect(to netip.AddrPort) error {
	if sock.ipv6 && to.Addr().Is4() {
		_ = unix.SetsockoptInt(sock.fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // refused once it is bound
	}
	err := connectAgain(sock.fd, sock.sockaddr(to))
	if err == unix.EINPROGRESS {
		if err = connectAgain(sock.fd, sock.sockaddr(to)); err == unix.EALREADY {
			return unix.EINPROGRESS
		}
	}
	return err
}

// connectAgain repeats a connect that a signal to this process interrupted.
func connectAgain(fd int, to unix.Sockaddr) (err error) {
	for err = unix.Connect(fd, to); err == unix.EINTR; {
		err = unix.Connect(fd, to)
	}
	return err
}

// connectUDP serves resolvers that insist on datagrams. What the command holds
// is a Unix socket that keeps message boundaries: it can send nowhere until it
// is connected here, and then only to the proxy's resolver.
func (s *Supervisor) connectUDP(sock *socket, address []byte) error {
	to, err := sock.parseInet(address)
	if err != nil {
		return err
	}
	if to.Port() != dnsPort {
		return unix.EPERM
	}
	peer, err := pairWith(sock.fd)
	if err != nil {
		return err
	}
	defer peer.Close()
	conn, err := net.FileConn(peer)
	if err == nil {
		s.Proxy.ServeLookups(conn)
	}
	return err
}

// pairWith connects fd through a listener that exists only for this call.
func pairWith(fd int) (*os.File, error) {
	l, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(l)
	if err := unix.Bind(l, &unix.SockaddrUnix{}); err != nil { // the kernel picks an abstract name
		return nil, err
	}
	name, err := unix.Getsockname(l)
	if err == nil {
		err = unix.Listen(l, unix.SOMAXCONN)
	}
	if err == nil {
		err = connectAgain(fd, name)
	}
	for err == nil {
		var peer int
		if peer, _, err = unix.Accept4(l, unix.SOCK_CLOEXEC); err == nil {
			if cred, err := unix.GetsockoptUcred(peer, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && int(cred.Pid) == os.Getpid() {
				return os.NewFile(uintptr(peer), "resolver"), nil
			}
			unix.Close(peer)
		}
	}
	return nil, err
}
