package proof

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/inet"
)

// The probes make blocking calls, so that all of them run on the calling
// thread. They have no time-out: the set-up deadline ends the process. The proxy
// denies everything while they run, and reports nothing.

// request is denied by the door, and is no reason for a captured port to wait.
const request = "CONNECT proof.invalid:1 HTTP/1.1\r\n\r\n"

// Unreachable shows that no canary can be reached.
func (c *Canaries) Unreachable() error {
	for _, at := range c.TCP {
		// Inside, the proxy's own listeners may have a canary's port or capture it.
		answer, err := ask(at)
		if strings.Contains(answer, c.Song) {
			return fmt.Errorf("a connection to the canary at %s got through", at)
		}
		if err != nil && !isRefusal(err) {
			return fmt.Errorf("probing the canary at %s: %w", at, err)
		}
	}
	for _, at := range c.UDP {
		err := withSocket(at, unix.SOCK_DGRAM, c.Device, func(fd int) error {
			_, err := unix.Write(fd, []byte{0})
			return err
		})
		if err == nil {
			return fmt.Errorf("a datagram to the canary at %s got through", at)
		}
		if !isRefusal(err) {
			return fmt.Errorf("probing the canary at %s: %w", at, err)
		}
	}
	return nil
}

// isRefusal tells the wall's answers from a probe that failed, as for want of memory.
func isRefusal(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, unix.EPERM, unix.EACCES,
		unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EADDRNOTAVAIL, unix.EAFNOSUPPORT:
		return true
	}
	return false
}

// Door shows that the proxy answers at door.
func Door(door netip.AddrPort) error {
	answer, err := ask(door)
	if strings.Contains(answer, "blocked-by-allowlist") {
		return nil
	}
	if err == nil {
		err = errors.New("the answer is not postern's")
	}
	return fmt.Errorf("asking the proxy at %s: %w", door, err)
}

// Captured shows that a connection to an address outside ends at the proxy,
// which resets it. Call it only with the host's own address, or where no link exists.
func Captured(outside netip.AddrPort) error {
	answer, err := ask(outside)
	if answer == "" && (errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)) {
		return nil
	}
	if answer != "" || err == nil {
		err = errors.New("something else answered")
	}
	return fmt.Errorf("a connection to %s did not reach the proxy: %w", outside, err)
}

// ErrUnreadable means that the kernel keeps the supervisor from the command's memory.
var ErrUnreadable = errors.New("postern cannot read the addresses that the command connects to")

// Refused shows that a supervisor can read where a connection is going: it then
// refuses one to an address outside. Call it only after Unreachable.
func Refused(outside netip.AddrPort) error {
	if _, err := ask(outside); !errors.Is(err, unix.ECONNREFUSED) {
		return fmt.Errorf("%w: a connection to %s was not refused", ErrUnreadable, outside)
	}
	return nil
}

// ask returns all that comes back for the request.
func ask(to netip.AddrPort) (answer string, err error) {
	err = withSocket(to, unix.SOCK_STREAM, "", func(fd int) error {
		// A peer that has gone may have left its answer.
		writeErr := unix.Sendto(fd, []byte(request), unix.MSG_NOSIGNAL, nil)
		for buf := make([]byte, 1024); len(answer) < len(buf); {
			n, err := unix.Read(fd, buf)
			switch {
			case errors.Is(err, unix.EINTR):
			case err != nil:
				return err
			case n == 0:
				return writeErr
			default:
				if answer += string(buf[:n]); answer == request {
					return nil // a socket connected to itself, as any can whose port is free
				}
			}
		}
		return nil
	})
	return answer, err
}

func withSocket(to netip.AddrPort, kind int, device string, use func(fd int) error) error {
	fd, err := inet.Socket(to.Addr(), kind)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if device != "" {
		if err := unix.BindToDevice(fd, device); err != nil {
			return err
		}
	}
	if err := inet.Connect(fd, to); err != nil {
		return err
	}
	return use(fd)
}
