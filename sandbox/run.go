package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/filerules"
	"github.com/postern/postern/internal/program"
	"github.com/postern/postern/internal/upstream"
)

// run is one use of a Cmd.
type run struct {
	cmd        *Cmd
	ctx        context.Context
	path       string
	env        []string         // as the caller gave it
	list       *allowlist.List  // as at the start
	account    *account.Account // nil unless the user changes
	caveat     string           // a line about the mode that was set up
	args       []string
	inspection inspection
	trustEnv   []string // unless the mode is off
	rules      filerules.Rules
	dir        string // absolute, if there are file rules
	files      preparedFiles
	sockets    []string
	streams    *streams
	journal    *event.Journal
	ownJournal bool // else the journal is the caller's, who ends it

	upstreamFiles upstream.Files // read once for all attempts, since they may be pipes
	credentials   credentialsFile
	waysOut       []event.WayOut

	result Result
	wall   wall
	proxy  *gatedProxy
	undo   cleanups
	waited sync.Once

	live   livePolicy
	asker  asker
	events eventQueue
	ports  []*published
	relays relays

	started chan struct{}
	alive   context.Context // ends with the command
	die     context.CancelFunc

	// patience ends the waits before and after the command, for a user who interrupts.
	patience     context.Context
	losePatience context.CancelFunc
}

// wall is a mode that is ready for the command: enforcing or not.
type wall interface {
	// start runs the command. If it fails, nothing is left to clean up.
	start(ctx context.Context) error
	// signal is told whether this process caught sig, and so perhaps the command too.
	signal(sig syscall.Signal, caught bool) error
	kill()
	// widen readies the wall for a new policy.
	widen(list *allowlist.List, audit bool) error
	dialInside(to netip.AddrPort) (*net.TCPConn, error)
	wait() syscall.WaitStatus
}

// Start confines the command, proves that, and starts it. The error is a
// *[SetupError] if no mode works here, and an *[ExecError] if the program
// cannot run; any other is bad input or the context's. After a success, call Wait.
func (c *Cmd) Start() error {
	if c.used {
		return errors.New("the command was already started")
	}
	c.used = true
	r := &run{cmd: c, ctx: cmp.Or(c.ctx, context.Background()), started: make(chan struct{})}
	r.live.policy, r.live.changed, r.events.deliver = c.Policy.clone(), make(chan struct{}), c.OnEvent
	r.asker = asker{run: r, open: map[allowlist.Dest]*question{}}
	r.alive, r.die = context.WithCancel(r.ctx)
	r.undo.add(r.events.running.Wait)
	r.undo.add(r.die)
	err := r.start()
	if err != nil {
		c.current.Store(nil)
		status := 125
		if failed, ok := errors.AsType[*ExecError](err); ok {
			status = failed.ExitCode()
		}
		r.endJournal(status)
		r.undo.run()
	}
	return err
}

func (r *run) start() error {
	c := r.cmd
	modes, err := r.checkPolicy()
	if err != nil {
		return err
	}
	setUp, cancel := context.WithTimeout(r.ctx, cmp.Or(c.SetupTimeout, defaultSetupTimeout))
	defer cancel()
	if err := r.await(setUp, "looking at the command's files", r.prepare); err != nil {
		return err
	}
	if err := r.await(setUp, "reading the trusted certificates", r.prepareInspection); err != nil {
		return err
	}
	if err := r.readUpstreamFiles(setUp, modes); err != nil {
		return err
	}
	if r.streams, err = openStreams(c); err != nil {
		return err
	}
	r.undo.add(r.streams.close)
	r.credentials.withhold(r.streams.files)
	if err := r.openPorts(); err != nil {
		return err
	}
	r.openJournal()
	commitSignals := func() {}
	if c.StandIn {
		commitSignals = r.forwardSignals()
	}
	note, err := r.choose(setUp, modes)
	if err != nil {
		return err
	}

	// A change of policy, as from OnEvent, waits until the command runs.
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	c.current.Store(r)
	r.servePorts()

	start := event.Start{Mode: string(r.result.Mode), Enforced: r.result.Mode.Enforced(), Skipped: []event.Skipped{}}
	start.Audit, start.Allow, start.Deny = c.Policy.Audit, c.Policy.Allow, c.Policy.Deny
	start.WaysOut = r.waysOut
	for _, a := range r.result.Skipped {
		start.Skipped = append(start.Skipped, event.Skipped{Mode: string(a.Mode), Cause: a.cause()})
	}
	if r.proxy != nil {
		start.Upstream = r.proxy.Upstream()
		r.proxy.open(r.list)
	}
	r.journal.Record(start)
	if note != "" {
		r.journal.Warn(note)
	}
	if r.caveat != "" && r.result.Mode == Seccomp {
		r.journal.Warn(r.caveat)
	}
	r.journal.Warn(r.credentialsWarning())
	r.journal.Flush()

	r.patience, r.losePatience = context.WithCancel(r.ctx)
	r.undo.add(r.losePatience)
	commitSignals()
	if err := r.wall.start(r.patience); err != nil {
		r.live.over = true
		return err
	}
	r.streams.started()
	stop := context.AfterFunc(r.ctx, r.wall.kill)
	r.undo.add(func() { stop() })
	close(r.started)
	return nil
}

// openJournal takes the caller's journal, or starts one for Log and Messages.
func (r *run) openJournal() {
	c := r.cmd
	r.journal = event.JournalOf(r.ctx)
	if r.journal == nil {
		r.ownJournal = true
		r.journal = event.NewJournal(event.Options{
			Log: r.streams.shared(c.Log), Messages: r.streams.shared(c.Messages), Quiet: c.Verbosity <= Quiet, Verbose: c.Verbosity >= Verbose,
		})
	}
	if c.OnEvent != nil {
		r.journal.Subscribe(r.events.add)
	}
}

func (r *run) endJournal(status int) {
	if r.ownJournal {
		r.journal.End(status)
	}
}

// readUpstreamFiles reads nothing if no mode has a proxy.
func (r *run) readUpstreamFiles(ctx context.Context, modes []Mode) (err error) {
	c := r.cmd
	if slices.Equal(modes, []Mode{Off}) {
		return nil
	}
	deadline, _ := ctx.Deadline()
	r.upstreamFiles, err = upstream.ReadFiles(c.UpstreamCredentials, c.UpstreamCA, time.Until(deadline))
	if err == nil {
		r.credentials = findCredentials(c.UpstreamCredentials)
	}
	return err
}

// checkPolicy indexes the rules, and returns the modes that can enforce them.
func (r *run) checkPolicy() (modes []Mode, err error) {
	c := r.cmd
	if len(c.Args) == 0 {
		return nil, errors.New("no command was given")
	}
	if r.list, err = c.Policy.index(c.Ask != nil); err != nil {
		return nil, err
	}
	return expand(c.Modes, r.list)
}

// prepare checks the rest of the input before anything is started.
func (r *run) prepare() (err error) {
	c := r.cmd
	for _, path := range c.AllowSockets {
		info, err := os.Stat(path)
		if err == nil && info.Mode()&(os.ModeSocket|os.ModeDir) == 0 {
			err = fmt.Errorf("%s is neither a socket nor a directory", path)
		}
		if err == nil {
			path, err = filepath.Abs(path)
		}
		if err != nil {
			return fmt.Errorf("--allow-socket: %w", err)
		}
		r.sockets = append(r.sockets, path)
	}
	if c.Dir != "" {
		if _, err := os.Stat(c.Dir + "/."); err != nil {
			return fmt.Errorf("the working directory: %w", err)
		}
	}
	for _, s := range r.list.Loopback() {
		for _, p := range c.Publish {
			if s.Last-s.First < maxBridgedPorts && s.First <= p.Inside && p.Inside <= s.Last {
				return fmt.Errorf("--publish: the rule %s gives port %d to the host, so the command cannot listen there", s.Rule, p.Inside)
			}
		}
	}
	if r.account, err = accountFor(c.User); err != nil {
		return fmt.Errorf("--user: %w", err)
	}
	r.env = environ(c, r.account)
	if r.path, err = program.Find(c.Args[0], c.Dir, r.env); err != nil {
		return &ExecError{Name: c.Args[0], Err: err}
	}
	if r.rules, r.dir, err = r.fileRules(); err != nil {
		return err
	}
	if r.env, err = unset(r.env, c.UnsetEnv); err != nil {
		return err
	}
	r.args = slices.Clone(c.Args)
	if slices.ContainsFunc(slices.Concat(c.Args, r.env), func(s string) bool { return strings.Contains(s, "\x00") }) {
		return errors.New("an argument or variable holds a NUL byte")
	}
	return r.ctx.Err()
}

// accountFor returns nil if the command is to run as this process does.
func accountFor(user string) (*account.Account, error) {
	if user == "" {
		return nil, nil
	}
	a, err := account.Lookup(user)
	switch {
	case err != nil || os.Geteuid() == 0:
		return a, err
	case int(a.UID) == os.Geteuid():
		return nil, nil
	}
	return nil, errors.New("only root can run a command as another user; use sudo")
}

// Signal sends a signal to the command.
func (c *Cmd) Signal(sig syscall.Signal) error {
	r := c.current.Load()
	if r == nil {
		return errNotStarted
	}
	select {
	case <-r.started:
		return r.wall.signal(sig, false)
	case <-r.alive.Done():
		return os.ErrProcessDone
	}
}

// Wait waits for the command to end. In an enforcing mode, whatever it left
// running is killed then. The Result is valid with any error that follows a
// start: an *[ExitError], the context's if that ended the command, or a stream's.
func (c *Cmd) Wait() (Result, error) {
	r := c.current.Load()
	if r == nil {
		return Result{}, errNotStarted
	}
	err := errors.New("the command was already waited for")
	r.waited.Do(func() { err = r.wait() })
	return r.result, err
}

func (r *run) wait() error {
	defer r.undo.run()
	status := r.wall.wait()
	r.die()
	r.endLive()
	res := &r.result
	if res.ExitCode = status.ExitStatus(); status.Signaled() {
		res.Signal, res.ExitCode = status.Signal(), 128+int(status.Signal())
	}
	streamErr := r.streams.wait(r.ctx)
	if res.Signal != 0 {
		// Whoever ended it wants it over, though its last denials still count.
		defer time.AfterFunc(interruptGrace, r.losePatience).Stop()
	}
	if r.proxy != nil {
		if n := r.proxy.Drain(r.patience); n > 0 && res.Signal == 0 {
			r.journal.Warn(fmt.Sprintf("some of what the command sent was not delivered: gave up on %d connection(s)", n))
		}
		r.proxy.Close()
	}
	r.drainPorts()
	counts := r.journal.Counts()
	res.Allowed, res.Denied, res.Audited = counts.Allowed, counts.Denied, counts.Audited
	r.endJournal(res.ExitCode)
	if res.ExitCode != 0 {
		return cmp.Or[error](r.ctx.Err(), &ExitError{Code: res.ExitCode, Signal: res.Signal})
	}
	return streamErr
}
