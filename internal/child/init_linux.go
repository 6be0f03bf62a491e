package child

import (
	"maps"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/caps"
	"github.com/postern/postern/internal/landlock"
	"github.com/postern/postern/internal/mounts"
	"github.com/postern/postern/internal/proof"
	"github.com/postern/postern/internal/seccomp"
	"github.com/postern/postern/netns"
)

// initProcess is the state of the process inside.
type initProcess struct {
	control    int // the control socket's number at the start: the command's descriptors are below it
	set        netns.Set
	wire       *wire[report, order]
	orders     chan order
	spec       *Spec
	network    network
	proveFiles func() error // nil if there are no file rules
	// shielded is set if Landlock keeps the command from signalling this
	// process, but for the thread that started it, which therefore ends.
	shielded bool
}

// runInit never returns.
func runInit(control int, namespaced bool, set netns.Set) {
	w, err := newWire[report, order](control)
	if err != nil {
		unix.Exit(exitLost)
	}
	p := &initProcess{control: control, set: set, wire: w, orders: make(chan order)}
	go p.listen()
	signals := catchSignals()

	awaitSpec := sync.OnceFunc(func() {
		if p.spec = (<-p.orders).Spec; p.spec.Files != nil {
			p.proveFiles = p.spec.Files.Prover()
		}
	})
	if namespaced {
		p.buildNamespaces(awaitSpec)
	}
	awaitSpec()

	// Capabilities and filters belong to a thread. This one takes on the
	// command's, proves them and passes them on to the command.
	started := make(chan *job)
	go func() {
		runtime.LockOSThread()
		unwatch := func() {}
		if seccomp.Active() {
			unwatch = dieWithThread()
		}
		p.step(StepRestrict, p.restrict)
		if files := p.spec.Files; files != nil {
			p.step(StepFileRules, func() error { return files.Limit(p.spec.Wall != Supervised, p.control) })
		}
		if p.spec.Wall == Supervised {
			p.submit()
		}
		p.step(StepRestrict, func() error { return caps.Limit(p.spec.Keep) })
		p.step(StepProof, p.prove)
		unwatch()
		p.send(report{Proven: true})
		started <- p.start((<-p.orders).Command, signals())
		if !p.shielded {
			select {} // the command's parent-death signal follows this thread
		}
	}()
	p.supervise(<-started)
}

// buildNamespaces starts on what needs no spec, while that is on its way.
func (p *initProcess) buildNamespaces(awaitSpec func()) {
	p.step(StepMounts, mounts.Detach)
	if p.set.PID {
		p.step(StepProc, mounts.Proc)
	}

	// The files are done beside the network. A step is announced when it is waited for.
	files, sockets := make(chan error, 1), make(chan error, 1)
	p.step(StepLoopback, func() (err error) {
		tuneNetwork() // before the files, which borrow /proc/sys
		go func() {
			awaitSpec()
			files <- p.replaceFiles()
			sockets <- p.spec.Sockets.Hide()
		}()
		p.network.own, err = netns.RaiseLoopback()
		return err
	})
	awaitSpec()
	awaitFiles := sync.OnceFunc(func() {
		p.step(StepFiles, func() error { return <-files })
		p.step(StepSockets, func() error { return <-sockets })
	})
	if p.spec.Wall == Slirp {
		awaitFiles() // or iptables might wait on a daemon of the host's
	}
	p.buildNetwork()
	awaitFiles()
	if os.Geteuid() == 0 {
		p.step(StepKernel, mounts.ProtectKernel)
	}
	if p.spec.Files != nil {
		p.step(StepFileRules, func() error { return mounts.Enforce(p.spec.Files) })
	}
}

// listen passes on postern's orders, and ends everything when postern goes.
func (p *initProcess) listen() {
	for {
		o, err := p.wire.receive()
		if err != nil {
			exit(exitLost)
		}
		p.orders <- o
	}
}

func (p *initProcess) send(r report, fds ...int) {
	if p.wire.send(r, fds...) != nil {
		exit(exitLost)
	}
}

// step announces a step, so that postern can name it if it stalls, and does not
// return if it fails.
func (p *initProcess) step(name Step, do func() error) {
	p.send(report{Step: name})
	if err := do(); err != nil {
		p.fail(name, err)
	}
}

func (p *initProcess) fail(name Step, err error) {
	p.send(report{Failure: Fail(name, err)})
	exit(exitLost)
}

func (p *initProcess) replaceFiles() error {
	files := netns.ResolverFiles()
	if os.Geteuid() != 0 {
		mounts.AddSSHConfigs(files)
		mounts.AddAccount(files, p.spec.User, p.spec.Home, p.spec.Shell)
	}
	maps.Copy(files, p.spec.Replaced)
	return mounts.Replace(files)
}

func prctl(name string, option int, value uintptr) error {
	return os.NewSyscallError("prctl("+name+")", unix.Prctl(option, value, 0, 0, 0))
}

func (p *initProcess) restrict() error {
	if !p.set.PID {
		if err := prctl("PR_SET_CHILD_SUBREAPER", unix.PR_SET_CHILD_SUBREAPER, 1); err != nil {
			return err
		}
	}
	switch {
	case p.spec.Wall != Supervised:
		return firewall.RefuseSideDoors()
	case p.spec.SetUID:
		return nil
	}
	return prctl("PR_SET_NO_NEW_PRIVS", unix.PR_SET_NO_NEW_PRIVS, 1)
}

// submit puts the thread under postern's supervisor.
func (p *initProcess) submit() {
	wall := firewall.Supervised{KeepSockets: p.spec.Sockets.Keep, GuardRemovals: p.spec.GuardRemovals}
	p.step(StepLandlock, func() (err error) {
		if wall.LandlockABI, err = landlock.ABI(); err != nil {
			return err
		}
		p.send(report{LandlockABI: wall.LandlockABI})
		return wall.Landlock()
	})
	p.step(StepFilter, func() error {
		calls, err := wall.Filter()
		if err == nil {
			p.send(report{Listeners: []ListenerKind{Calls}}, calls)
			unix.Close(calls)
		}
		return err
	})
	p.network.door, p.shielded = p.spec.Door, wall.LandlockABI >= landlock.ABIScopes
}

func (p *initProcess) prove() error {
	if err := p.probe(); err != nil {
		return err
	}
	if p.proveFiles != nil {
		if err := p.proveFiles(); err != nil {
			return err
		}
	}
	// The other threads are unrestricted, so the command must not trace this
	// process. Until now, the supervisor had to read it.
	return prctl("PR_SET_DUMPABLE", unix.PR_SET_DUMPABLE, 0)
}

func (p *initProcess) probe() error {
	// First, since the last probe would leave the machine if there were no wall.
	if err := p.spec.Canaries.Unreachable(); err != nil {
		return err
	}
	if err := proof.Door(p.network.door); err != nil || !p.spec.Outside.IsValid() {
		return err
	}
	if p.spec.Wall == Supervised {
		return proof.Refused(p.spec.Outside)
	}
	return proof.Captured(p.spec.Outside)
}
