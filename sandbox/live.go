package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/hostaddr"
)

var errNotStarted = errors.New("the command was not started")

// livePolicy is the policy in force.
type livePolicy struct {
	mu      sync.Mutex // held for the whole of a change
	policy  Policy
	changed chan struct{} // closed, and replaced, at each change
	over    bool
}

func (p Policy) clone() Policy {
	p.Allow, p.Deny = slices.Clone(p.Allow), slices.Clone(p.Deny)
	return p
}

// maxKernelSpans bounds the rules that become listeners and firewall entries.
const maxKernelSpans = 20_000

// index parses the rules. asks says that the Cmd has an Ask.
func (p Policy) index(asks bool) (list *allowlist.List, err error) {
	if asks && p.Audit {
		return nil, errors.New("--ask and --audit exclude each other")
	}
	parse := func(texts []string) []allowlist.Rule {
		rules := make([]allowlist.Rule, len(texts))
		for i, text := range texts {
			var ruleErr error
			rules[i], ruleErr = allowlist.ParseRule(text)
			err = cmp.Or(err, ruleErr)
		}
		return rules
	}
	list = allowlist.New(allowlist.Options{
		Allow: parse(p.Allow), Deny: parse(p.Deny), AllowPrivate: p.AllowPrivate, Unlisted: p.Audit || asks, Own: hostaddr.Own,
	})
	if spans := list.KernelSpans(); err == nil && spans > maxKernelSpans {
		err = fmt.Errorf("the rules for loopback and datagrams need %d entries in the kernel, and the limit is %d; join them into ranges", spans, maxKernelSpans)
	}
	return list, err
}

// UpdatePolicy changes the policy of a running command. change gets a copy of
// the policy in force, which is replaced unless change or the new policy is in
// error. Connections that it no longer allows are reset before the return.
//
// It may be called from any goroutine, OnEvent and Ask included, but not from
// change. The rules for datagrams are in the kernel, and cannot change.
func (c *Cmd) UpdatePolicy(change func(*Policy) error) error {
	r := c.current.Load()
	if r == nil {
		return errNotStarted
	}
	return r.updatePolicy(change)
}

// SetPolicy is [Cmd.UpdatePolicy] with a whole new policy.
func (c *Cmd) SetPolicy(p Policy) error {
	return c.UpdatePolicy(func(current *Policy) error {
		*current = p.clone()
		return nil
	})
}

// CurrentPolicy returns a copy of the policy in force.
func (c *Cmd) CurrentPolicy() Policy {
	r := c.current.Load()
	if r == nil {
		return c.Policy.clone()
	}
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	return r.live.policy.clone()
}

func (r *run) updatePolicy(change func(*Policy) error) error {
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	switch {
	case r.live.over:
		return errors.New("the command has ended")
	case r.proxy == nil:
		return errors.New("mode off has no policy")
	}
	next := r.live.policy.clone()
	if err := change(&next); err != nil {
		return err
	}
	list, err := next.index(r.cmd.Ask != nil)
	if err != nil {
		return err
	}
	if err := r.inspection.covers(next); err != nil {
		return err
	}
	if !sameDatagrams(r.list, list) {
		return errors.New("the rules for datagrams cannot change while the command runs")
	}
	if err := r.wall.widen(list, next.Audit); err != nil {
		return err
	}
	r.journal.Record(event.Policy{Audit: next.Audit, Allow: next.Allow, Deny: next.Deny})
	r.proxy.SetPolicy(list)
	close(r.live.changed)
	r.live.policy, r.live.changed = next, make(chan struct{})
	return nil
}

// sameDatagrams compares the udp:// rules, and the denies that bear on them.
func sameDatagrams(a, b *allowlist.List) bool {
	relevant := func(l *allowlist.List) (spans []allowlist.Span) {
		table := l.Datagrams()
		for _, s := range table {
			if s.Rule.String() != "" && slices.ContainsFunc(table, func(allow allowlist.Span) bool {
				return allow.Allowed && allow.Prefix.Overlaps(s.Prefix) && allow.First <= s.Last && s.First <= allow.Last
			}) {
				s.Rule = allowlist.Rule{}
				spans = append(spans, s)
			}
		}
		return spans
	}
	within := func(some, all []allowlist.Span) bool {
		return !slices.ContainsFunc(some, func(s allowlist.Span) bool { return !slices.Contains(all, s) })
	}
	before, after := relevant(a), relevant(b)
	return within(before, after) && within(after, before)
}

// endLive refuses further changes, so that the exit event is the last.
func (r *run) endLive() {
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	r.live.over = true
}
