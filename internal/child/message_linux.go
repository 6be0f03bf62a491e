package child

import (
	"context"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/caps"
	"github.com/postern/postern/internal/filerules"
	"github.com/postern/postern/internal/mounts"
	"github.com/postern/postern/internal/program"
	"github.com/postern/postern/internal/proof"
	"github.com/postern/postern/internal/terminal"
)

// Wall is how the network is closed.
type Wall int

const (
	// Captured is a namespace with no link, whose traffic nftables redirects.
	Captured Wall = iota
	// Uncaptured is the same without the redirection.
	Uncaptured
	// Slirp is a namespace on slirp4netns, behind iptables.
	Slirp
	// Supervised is no namespace, and a filter whose calls postern answers.
	Supervised
)

// Step names a part of the set-up, for the user who is told that it failed or stalled.
type Step string

// The steps, in order.
const (
	StepProcess    Step = "starting the init process"
	StepNamespaces Step = "making the namespaces"
	StepMounts     Step = "taking over the mounts"
	StepProc       Step = "mounting /proc"
	StepFiles      Step = "replacing the resolver files"
	StepSockets    Step = "hiding the host's sockets"
	StepLoopback   Step = "setting up the loopback device"
	StepListeners  Step = "opening the listeners"
	StepNFTables   Step = "setting the nftables rules"
	StepIPTables   Step = "setting the iptables rules"
	StepSlirp      Step = "starting slirp4netns"
	StepRoutes     Step = "setting the routes"
	StepKernel     Step = "making /proc/sys and /sys read-only"
	StepFileRules  Step = "applying the file rules"
	StepRestrict   Step = "dropping privileges"
	StepLandlock   Step = "restricting with Landlock"
	StepFilter     Step = "installing the filter"
	StepProof      Step = "proving the confinement"
	StepCommand    Step = "starting the command"
)

// Spec is what to build.
type Spec struct {
	Wall       Wall
	Keep       caps.Set // for the command
	SetUID     bool     // set-uid programs must work, even under a Supervised wall
	HelperPath string

	Bridges   []netip.AddrPort // each gets a listener
	Wide      []firewall.Span  // bridges too wide for that
	Listed    []firewall.Span
	Datagrams []firewall.Span

	Sockets           mounts.Sockets
	User, Home, Shell string
	Replaced          map[string]string // the contents that files have for the command

	Files *filerules.Plan // nil if there are no file rules

	Door          netip.AddrPort // of a Supervised wall
	GuardRemovals bool           // see [firewall.Supervised]

	Canaries *proof.Canaries
	Outside  netip.AddrPort // a destination that the capture must take
}

// Command is what to run.
type Command struct {
	Path      string
	Args, Env []string
	Dir       string
	Role      terminal.Role
	Account   *account.Account
}

// ListenerKind says what arrives on a listener.
type ListenerKind int

// The kinds of listener.
const (
	Door       ListenerKind = iota // proxy requests
	Redirected                     // connections that the firewall took
	InPlace                        // connections to the listener's own address
	Resolver                       // DNS datagrams
	Spare                          // redirected connections, if postern listens
	Refusals                       // the kernel's reports of refused packets
	Calls                          // system calls, from a seccomp filter
)

// order goes from postern to the init process. One field is set.
type order struct {
	Spec    *Spec
	Linked  bool // slirp4netns is ready
	Command *Command
	Signal  *signalOrder
	Resume  *resumeOrder
	Kill    bool
	Socket  *socketOrder
}

type signalOrder struct {
	Signal unix.Signal
	// Caught is set for a signal that postern received, and so perhaps the command too.
	Caught bool
}

// socketOrder asks for a TCP socket in the namespace: a listener, or else an
// unconnected one of the address's family.
type socketOrder struct {
	At     netip.AddrPort
	Listen bool
}

// socketReport comes with a descriptor, unless it holds an error.
type socketReport struct{ Failure *Failure }

type resumeOrder struct{ Foreground bool }

// report goes from the init process to postern. One field is set.
type report struct {
	Step        Step
	Failure     *Failure
	Listeners   []ListenerKind // with as many descriptors
	Link        bool           // with the network and user namespaces
	Proven      bool
	LandlockABI int // before the filter is installed
	Socket      *socketReport
	Started     bool
	Relay       unix.Signal // for postern's process group
	Status      *unix.WaitStatus
}

// Failure is a step that went wrong.
type Failure struct {
	Step    Step
	Text    string
	Errno   unix.Errno // 0 if the cause is none
	Missing bool       // a helper program is not installed
}

func (f *Failure) Error() string { return f.Text }

func (f *Failure) Unwrap() error {
	switch {
	case f.Missing:
		return program.ErrMissing
	case f.Errno != 0:
		return f.Errno
	}
	return nil
}

// Fail returns the Failure of a step.
func Fail(step Step, err error) *Failure {
	if errors.Is(err, context.DeadlineExceeded) {
		return &Failure{Step: step, Text: "no answer before the set-up deadline", Errno: unix.ETIMEDOUT}
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return &Failure{Step: step, Text: err.Error(), Errno: errno, Missing: errors.Is(err, program.ErrMissing)}
}
