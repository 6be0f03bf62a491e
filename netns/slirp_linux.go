package netns

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/command/program"
)

// Tap is the name of the device that leads to slirp4netns.
const Tap = "tap0"

const (
	tapMTU = 65520
	// slirpNet holds own4. slirp4netns's default would shadow a common private range.
	slirpNet = "192.0.0.0/24"
	// maxStderr bounds what is kept of slirp4netns's messages.
	maxStderr = 4096
	// stderrGrace bounds the wait for the end of stderr, which a child of slirp4netns may hold open.
	stderrGrace = 100 * time.Millisecond
)

// The addresses at which slirp4netns acts as the gateway.
var (
	gateway4 = netip.AddrFrom4([4]byte{192, 0, 0, 2})
	gateway6 = netip.AddrFrom16([16]byte{0xfd, 15: 2})
)

// Slirp is a running slirp4netns. It also ends if this process dies.
type Slirp struct {
	cmd    *exec.Cmd
	alive  *os.File // slirp4netns exits when this closes
	stderr headBuffer
	ended  chan struct{}
	err    error // set before ended closes
}

// StartSlirp gives the namespace netNS a tap device, with slirp4netns from path
// at its other end. userNS owns netNS, or is nil if this process's own does.
// ctx bounds the start only.
func StartSlirp(ctx context.Context, path string, netNS, userNS *os.File) (*Slirp, error) {
	file, err := program.FindHelper("slirp4netns", path)
	if err != nil {
		return nil, err
	}
	ready, readyEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ready.Close()
	defer readyEnd.Close()
	aliveEnd, alive, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer aliveEnd.Close()

	args := []string{
		"--disable-host-loopback", "--disable-dns", "--enable-ipv6", "--cidr=" + slirpNet, "--mtu=" + strconv.Itoa(tapMTU),
		"--ready-fd=3", "--exit-fd=4", "--netns-type=path",
	}
	files := []*os.File{readyEnd, aliveEnd, netNS} // descriptors 3, 4 and 5
	if userNS != nil {
		args = append(args, "--userns-path=/proc/self/fd/6")
		files = append(files, userNS)
	}
	s := &Slirp{alive: alive, ended: make(chan struct{})}
	s.cmd = exec.Command(file, append(args, "/proc/self/fd/5", Tap)...)
	s.cmd.Env = []string{"PATH=" + path, "LC_ALL=C"}
	s.cmd.ExtraFiles = files
	s.cmd.Stderr = &s.stderr
	s.cmd.WaitDelay = stderrGrace
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of the terminal's reach
	if err := s.cmd.Start(); err != nil {
		alive.Close()
		return nil, err
	}
	readyEnd.Close()
	go s.reap() // it ends when slirp4netns does, at the latest in Stop

	defer context.AfterFunc(ctx, func() { ready.Close() })()
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		if ctx.Err() == nil {
			// It is exiting: let it say why.
			select {
			case <-s.ended:
			case <-ctx.Done():
			}
		}
		s.Stop()
		return nil, errors.Join(ctx.Err(), s.err)
	}
	return s, nil
}

// reap waits for slirp4netns, and keeps the first line of its complaint as the error.
func (s *Slirp) reap() {
	err := s.cmd.Wait()
	s.err = fmt.Errorf("slirp4netns ended (%s)", s.cmd.ProcessState)
	for line := range strings.Lines(s.stderr.String()) {
		if line = strings.TrimSpace(line); err != nil && line != "" && !isChatter(line) {
			s.err = fmt.Errorf("slirp4netns: %s", line)
			break
		}
	}
	close(s.ended)
}

// isChatter recognises what slirp4netns prints when all is well.
func isChatter(line string) bool {
	return strings.HasPrefix(line, "WARNING") || strings.Contains(line, "tapfd")
}

// Wait returns how slirp4netns ended, once it has.
func (s *Slirp) Wait() error {
	<-s.ended
	return s.err
}

// Stop ends slirp4netns and waits for that.
func (s *Slirp) Stop() {
	s.alive.Close()
	select {
	case <-s.ended:
	default:
		_ = unix.Kill(-s.cmd.Process.Pid, unix.SIGKILL)
		<-s.ended
	}
}

// headBuffer keeps the start of what is written to it.
type headBuffer struct{ head bytes.Buffer }

func (b *headBuffer) Write(p []byte) (int, error) {
	b.head.Write(p[:min(len(p), maxStderr-b.head.Len())])
	return len(p), nil
}

func (b *headBuffer) String() string { return b.head.String() }

// RouteToSlirp brings up the tap device in the calling process's namespace, and
// routes everything to it. The firewall must be in place by then.
func RouteToSlirp(own []netip.Addr) error {
	h, tap, err := openLink(Tap)
	if err != nil {
		return err
	}
	defer h.Close()
	if err := errors.Join(h.LinkSetMTU(tap, tapMTU), h.LinkSetUp(tap)); err != nil {
		return fmt.Errorf("raising %s: %w", Tap, err)
	}
	index := tap.Attrs().Index
	for _, addr := range own {
		if err := addAddress(h, tap, addr); err != nil {
			return err
		}
		// In IPv4 the first datagram asks by ARP, which tells slirp4netns where to answer.
		route := &netlink.Route{LinkIndex: index, Dst: everywhere(addr), Gw: gateway4.AsSlice(), Flags: unix.RTNH_F_ONLINK}
		if addr.Is6() {
			// The firewall drops neighbour solicitations, so the gateway gets a fixed entry.
			// Any link address will do for slirp4netns.
			route.Gw = gateway6.AsSlice()
			err = h.NeighAdd(&netlink.Neigh{
				LinkIndex: index, IP: route.Gw, State: netlink.NUD_PERMANENT, HardwareAddr: net.HardwareAddr{0x52, 0x56, 0, 0, 0, 2},
			})
		}
		if err := errors.Join(err, h.RouteAdd(route)); err != nil {
			return fmt.Errorf("routing to %s: %w", Tap, err)
		}
	}
	return nil
}
