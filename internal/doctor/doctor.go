// Package doctor finds out what works on this host by trying it, and words the
// result. It changes nothing, and connects to nothing but the outer proxy.
package doctor

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/backend/host"
	"github.com/postern/postern/sandbox"
)

// Report is what doctor --json prints.
type Report struct {
	V int `json:"v"`
	// Enforced says that some enforcing mode works.
	Enforced bool `json:"enforced"`
	// Auto is the mode that "auto" ended in, or "".
	Auto sandbox.Mode `json:"auto"`
	// Configured is the list of modes that run would try.
	Configured []string   `json:"configured_modes"`
	Host       host.Facts `json:"host"`
	Modes      []Mode     `json:"modes"`
	Proxies    []Proxy    `json:"outer_proxies"`
}

// Options say how to examine the host.
type Options struct {
	// Trial is a command that does nothing and succeeds.
	Trial []string
	// AskLandlock is a command that prints [host.LandlockABI].
	AskLandlock []string
	// Deadline bounds all attempts together.
	Deadline   time.Time
	Configured []string
}

// Examine returns all of a Report but its Proxies.
func Examine(ctx context.Context, o Options) Report {
	r := Report{V: 1, Configured: o.Configured, Host: host.Inspect()}
	abi := make(chan *int, 1)
	// This goroutine ends by the deadline, and is waited for below.
	go func(known *int) {
		if known == nil && r.Host.Seccomp {
			known = askLandlock(ctx, o)
		}
		abi <- known
	}(r.Host.LandlockABI)

	r.Auto, r.Modes = tryModes(ctx, o, r.Host)
	for _, m := range r.Modes {
		r.Enforced = r.Enforced || m.Works
	}
	r.Host.LandlockABI = <-abi
	return r
}

// askLandlock returns nil if the outer filter killed or stalled the process.
func askLandlock(ctx context.Context, o Options) *int {
	ctx, cancel := context.WithDeadline(ctx, o.Deadline)
	defer cancel()
	out, _ := exec.CommandContext(ctx, o.AskLandlock[0], o.AskLandlock[1:]...).Output()
	abi, err := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil {
		return nil
	}
	return &abi
}
