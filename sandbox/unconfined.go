package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/program"
)

// unconfined is the wall of the modes proxy and off: none.
type unconfined struct {
	run     *run
	env     []string
	process *os.Process
	status  chan syscall.WaitStatus
}

func (r *run) setUpUnconfined(ctx context.Context, mode Mode) (err error) {
	if !r.rules.Empty() {
		return &attemptError{"applying the file rules", errors.New("this mode enforces nothing")}
	}
	if mode == Off && len(r.cmd.Secrets) > 0 {
		return &attemptError{"keeping the secrets", errors.New("this mode has no proxy to put them in")}
	}
	var door string
	if mode == Proxy {
		if r.proxy, err = r.newProxy(ctx); err != nil {
			return err
		}
		addr, err := r.proxy.Listen("127.0.0.1:0")
		if err != nil {
			r.proxy = nil
			return &attemptError{"opening the proxy's port", err}
		}
		door = addr.String()
	}
	r.wall = &unconfined{run: r, env: r.commandEnv(mode, door), status: make(chan syscall.WaitStatus, 1)}
	return nil
}

func (u *unconfined) start(context.Context) error {
	c := u.run.cmd
	attr := &os.ProcAttr{Dir: c.Dir, Env: u.env, Files: u.run.streams.files, Sys: diesWithParent()}
	u.run.account.Apply(attr.Sys)
	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread, which must outlive the command.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := program.Exec(u.run.path, u.run.args, func(path string, args []string) (err error) {
			u.process, err = os.StartProcess(path, args, attr)
			return err
		})
		started <- err
		if err != nil {
			return
		}
		status := lostStatus
		if state, err := u.process.Wait(); err == nil {
			status = state.Sys().(syscall.WaitStatus)
		}
		u.status <- status
	}()
	err := <-started
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return &ExecError{Name: c.Args[0], Err: pathErr.Err}
	}
	return err
}

func (u *unconfined) signal(sig syscall.Signal, caught bool) error {
	if caught && fromTerminal(sig) {
		return nil // the command has it too
	}
	return u.process.Signal(sig)
}

func (u *unconfined) kill() { _ = u.process.Kill() }

func (u *unconfined) wait() syscall.WaitStatus { return <-u.status }

func (u *unconfined) widen(*allowlist.List, bool) error { return nil }

func (u *unconfined) dialInside(to netip.AddrPort) (*net.TCPConn, error) { return dialHost(to) }
