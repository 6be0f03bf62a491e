package sandbox

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/host"
	"github.com/postern/postern/internal/landlock"
	"github.com/postern/postern/internal/mounts"
	"github.com/postern/postern/internal/program"
	"github.com/postern/postern/internal/supervisor"
	"github.com/postern/postern/internal/terminal"
	"github.com/postern/postern/netns"
)

// confined is the wall of the enforcing modes: an init process and what serves it.
type confined struct {
	run        *run
	mode       Mode
	proxy      *gatedProxy
	process    *child.Process
	door       string
	bridges    []netip.AddrPort
	wide       []allowlist.Span
	refusals   refusals
	slirp      *netns.Slirp
	supervisor *supervisor.Supervisor
	sockets    mounts.Sockets
	terminal   *terminal.Terminal
	// listsAddresses is set if the firewall knows every address that may be allowed.
	listsAddresses bool
	ending         atomic.Bool
}

func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// failedAt returns the attempt in which mode failed at one of the steps.
func (r *run) failedAt(mode Mode, steps ...child.Step) (Attempt, bool) {
	for _, a := range r.result.Skipped {
		if a.Mode == mode && slices.Contains(steps, child.Step(a.Step)) {
			return a, true
		}
	}
	return Attempt{}, false
}

// worthTrying keeps netns without capture for when only the capture failed.
func (r *run) worthTrying(t try) bool {
	_, failed := r.failedAt(NetNS, child.StepNFTables)
	return failed || !t.uncaptured
}

// namespaceSteps are those that fail when the host refuses the namespaces.
var namespaceSteps = []child.Step{child.StepNamespaces, child.StepMounts, child.StepProc}

func (r *run) setUpConfined(ctx context.Context, t try) error {
	if t.mode == Seccomp {
		if err := r.files.needsMounts(); err != nil {
			return &attemptError{string(child.StepFileRules), err}
		}
		err := r.tryWall(ctx, t, nil)
		if failure, ok := errors.AsType[*child.Failure](err); ok {
			return &attemptError{string(failure.Step), failure}
		}
		return err
	}
	for _, sibling := range []Mode{NetNS, Slirp} {
		if a, ok := r.failedAt(sibling, namespaceSteps...); ok {
			return &attemptError{a.Step, a.Err} // both need the same
		}
	}
	if t.mode == Slirp {
		if _, err := program.FindHelper("slirp4netns", os.Getenv("PATH")); err != nil {
			return &attemptError{string(child.StepSlirp), err}
		}
	}

	var first *attemptError
	for _, set := range netns.Sets() {
		err := r.tryWall(ctx, t, &set)
		failure, ok := errors.AsType[*child.Failure](err)
		if !ok {
			return err
		}
		failed := &attemptError{string(failure.Step), failure}
		if !slices.Contains(namespaceSteps, failure.Step) {
			return failed
		}
		if first == nil || first.step == string(child.StepProc) {
			first = failed
		}
		if ctx.Err() != nil {
			break
		}
	}
	return first
}

// tryWall makes one attempt. set is nil for mode seccomp.
func (r *run) tryWall(ctx context.Context, t try, set *netns.Set) (err error) {
	w := &confined{run: r, mode: t.mode}
	w.refusals.wall = w
	if w.proxy, err = r.newProxy(ctx); err != nil {
		return err
	}
	if w.process, err = child.Spawn(set, r.streams.files); err != nil {
		return err
	}
	// While the process starts up.
	spec, err := w.spec(ctx, t, set)
	if err == nil {
		defer spec.Canaries.Close()
		err = w.process.Build(ctx, spec, r.files.janitor, child.Host{Serve: w.serve, Link: w.link, Landlock: w.landlock})
	}
	if err == nil {
		w.refusals.flush() // the proof's own
		if w.refusals.reports == nil || !w.listsAddresses {
			err = w.refusals.captureAll()
		}
	}
	if err != nil {
		w.abandon()
		return err
	}
	r.wall, r.proxy = w, w.proxy
	return nil
}

func (w *confined) serve(kind child.ListenerKind, f *os.File) error {
	switch kind {
	case child.Calls:
		return w.supervisor.Serve(f)
	case child.Spare:
		return w.refusals.addSpare(f)
	case child.Refusals:
		return w.refusals.watch(f)
	case child.Resolver:
		conn, err := net.FilePacketConn(f)
		if err == nil {
			w.proxy.ServeDNS(conn.(*net.UDPConn))
		}
		return err
	}
	listener, err := net.FileListener(f)
	if err != nil {
		return err
	}
	switch l := listener.(*net.TCPListener); kind {
	case child.Door:
		w.door = l.Addr().String()
		w.proxy.Serve(l)
	case child.Redirected:
		w.proxy.ServeCaptured(l, firewall.OriginalDest)
	default:
		w.proxy.ServeCaptured(l, nil)
	}
	return nil
}

func (w *confined) link(ctx context.Context, netNS, userNS *os.File) (err error) {
	w.slirp, err = netns.StartSlirp(ctx, os.Getenv("PATH"), netNS, userNS)
	return err
}

// landlock has the supervisor guard Unix sockets if the kernel cannot.
func (w *confined) landlock(abi int) { w.supervisor.ConnectsUnix = abi < landlock.ABIUnixSockets }

func (w *confined) start(ctx context.Context) error {
	r, c := w.run, w.run.cmd
	if c.StandIn {
		w.terminal = terminal.Open(r.streams.files[0], r.streams.files[1], r.streams.files[2])
	}
	w.terminal.Yield()
	err := w.process.Start(ctx, &child.Command{
		Path: r.path, Args: r.args, Env: r.commandEnv(w.mode, w.door), Dir: cmp.Or(r.dir, c.Dir), Role: w.terminal.Role(), Account: r.account,
	}, w.terminal)
	if err != nil {
		w.abandon()
		if errno, ok := errors.AsType[syscall.Errno](err); ok && ctx.Err() == nil {
			return &ExecError{Name: c.Args[0], Err: errno}
		}
		return cmp.Or(ctx.Err(), err)
	}
	if w.slirp != nil {
		go func() { // until release
			if err := w.slirp.Wait(); !w.ending.Load() {
				r.journal.Warn(err.Error() + "; udp:// rules no longer work, and the rest is enforced as before")
			}
		}()
	}
	return nil
}

func (w *confined) signal(sig syscall.Signal, caught bool) error {
	return w.process.Signal(sig, caught)
}

func (w *confined) kill() { w.process.Kill() }

func (w *confined) wait() syscall.WaitStatus {
	defer w.release()
	return w.process.Wait()
}

func (w *confined) abandon() {
	w.process.Abandon()
	w.proxy.Close()
	w.release()
}

func (w *confined) release() {
	w.ending.Store(true)
	w.refusals.close()
	if w.slirp != nil {
		w.slirp.Stop()
	}
	if w.supervisor != nil {
		w.supervisor.Close()
	}
	w.terminal.Close()
}

func diagnose(attempts []Attempt) *SetupError {
	var failures []host.Failure
	for _, a := range attempts {
		failures = append(failures, host.Failure{Step: child.Step(a.Step), Err: a.Err})
	}
	cause, remedies := host.Inspect().Diagnose(failures)
	return &SetupError{Attempts: attempts, Cause: cause, Remedies: append(remedies, overrides...)}
}

func advise(e event.Close) string {
	if d, err := allowlist.NewDest(e.Host, e.Port); err == nil && d.Loopback() && e.Received == 0 && host.IsGVisor() {
		return "this is gVisor, whose own network stack hides the host's loopback"
	}
	return ""
}

// removeAtEnd removes dir when the run ends, or postern is killed.
func (r *run) removeAtEnd(dir string) error {
	janitor, err := child.StartJanitor(nil, dir)
	if err == nil {
		r.undo.add(janitor.Finish)
	}
	return err
}
