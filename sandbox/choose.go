package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/allowlist"
)

const defaultSetupTimeout = 5 * time.Second

// expand returns the modes to try. Those that could not enforce a udp:// rule
// are left out, since the rule would be ignored.
func expand(listed []Mode, list *allowlist.List) (modes []Mode, err error) {
	if len(listed) == 0 {
		listed = []Mode{Auto}
	}
	for _, m := range listed {
		members := []Mode{m}
		if m == Auto {
			members = []Mode{NetNS, Slirp, Seccomp}
		} else if !m.Enforced() && m != Proxy && m != Off {
			return nil, fmt.Errorf("unknown mode %q", m)
		}
		for _, m := range members {
			if !slices.Contains(modes, m) {
				modes = append(modes, m)
			}
		}
	}

	for _, s := range list.Datagrams() {
		if !s.Allowed {
			continue
		}
		if s.Prefix.Addr().IsLoopback() {
			return nil, fmt.Errorf("the rule %s cannot be enforced: datagrams do not reach the host's loopback", s.Rule)
		}
		modes = slices.DeleteFunc(modes, func(m Mode) bool { return m == NetNS || m == Seccomp })
		if !slices.Contains(modes, Slirp) && !slices.Contains(modes, Off) {
			return nil, fmt.Errorf("the rule %s needs --mode slirp", s.Rule)
		}
	}
	return modes, nil
}

// choose sets up the first mode that proves itself. note is the line that says
// what the user is not getting, if anything.
func (r *run) choose(setUp context.Context, modes []Mode) (note string, err error) {
	deadline, _ := setUp.Deadline()
	for tries := plan(modes); len(tries) > 0; tries = tries[1:] {
		t := tries[0]
		if !r.worthTrying(t) {
			continue
		}
		if t.mode.Enforced() && !r.rules.Empty() {
			if err := r.await(setUp, "resolving the file rules", r.prepareFiles); err != nil {
				return "", err
			}
		}
		// A stalled mode leaves time for the enforcing ones that could follow it.
		limit := time.Until(deadline)
		if slices.ContainsFunc(tries[1:], func(next try) bool { return next.mode.Enforced() && !next.uncaptured }) {
			limit = limit * 2 / 3
		}
		ctx, cancel := context.WithTimeout(r.ctx, limit)
		err := r.setUp(ctx, t)
		cancel()

		failed, isAttempt := errors.AsType[*attemptError](err)
		switch {
		case err == nil:
			r.result.Mode = t.mode
			return fallNote(t, r.result.Skipped), nil
		case r.ctx.Err() != nil:
			return "", r.ctx.Err()
		case !isAttempt:
			return "", err
		}
		r.result.Skipped = append(r.result.Skipped, Attempt{Mode: t.mode, Step: failed.step, Err: failed.err})
	}
	failure := diagnose(r.result.Skipped)
	if !r.rules.Empty() { // the unenforced modes would refuse them
		failure.Remedies = slices.DeleteFunc(failure.Remedies, func(remedy string) bool { return slices.Contains(overrides, remedy) })
		failure.Remedies = append(failure.Remedies, "to run in a mode that cannot enforce the file rules: leave out --profile and the path flags")
	}
	return "", failure
}

// try is one attempt. netns has a second, without capture, for a kernel that
// cannot redirect.
type try struct {
	mode       Mode
	uncaptured bool
}

// plan puts netns without capture behind slirp, which captures by other means.
func plan(modes []Mode) (tries []try) {
	for _, m := range modes {
		tries = append(tries, try{mode: m})
	}
	if i := slices.Index(modes, NetNS); i >= 0 {
		if i+1 < len(modes) && modes[i+1] == Slirp {
			i++
		}
		tries = slices.Insert(tries, i+1, try{mode: NetNS, uncaptured: true})
	}
	return tries
}

// attemptError is a failure of one mode, after which the next may be tried.
type attemptError struct {
	step string
	err  error
}

func (e *attemptError) Error() string { return e.step + ": " + e.err.Error() }

func (r *run) setUp(ctx context.Context, t try) error {
	if t.mode.Enforced() {
		return r.setUpConfined(ctx, t)
	}
	return r.setUpUnconfined(ctx, t.mode)
}

func fallNote(t try, skipped []Attempt) string {
	var lost string
	switch {
	case t.mode == Off:
		lost = "nothing is filtered or enforced"
	case t.mode == Proxy:
		lost = "not enforced, so a command that ignores the proxy variables reaches anything"
	case t.uncaptured:
		lost = "enforced without capture, so only clients that use the proxy variables will work"
	case len(skipped) == 0:
		return ""
	case t.mode == Seccomp:
		lost = "enforced, but with no namespace: no UDP, and servers listen on the host's loopback"
	default:
		lost = "enforced in full, with a slower start"
	}
	cause := "as asked"
	if len(skipped) > 0 {
		cause = "after " + strings.Join(describe(skipped), "; ")
	}
	return fmt.Sprintf("running in mode %s: %s (%s)", t.mode, lost, cause)
}
