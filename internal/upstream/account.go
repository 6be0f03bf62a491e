package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

var errRefused = errors.New("it refused the credentials")

// account remembers how logins at one proxy went. It rations a password until
// that has worked, since a burst of wrong ones locks the user out everywhere.
type account struct {
	mu        sync.Mutex
	worked    method // none until a login succeeds, and again after a refusal
	goodHost  string // where the password last worked
	offers    bool   // the proxy has named its schemes
	guarded   string // a host for which a plain request drew a 407
	unguarded string // a host for which one passed without a login

	refusals     int // in a row
	lastRefusal  time.Time
	refusedHosts map[string]time.Time

	trials    int // tries of an unproven password that await their answer
	lastTrial time.Time
	changed   chan struct{} // closed when a trial ends
}

// noteOffers records whether an answer named schemes, and reports whether any has.
func (a *account) noteOffers(named bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.offers = a.offers || named
	return a.offers
}

// hasOffered reports whether the proxy has ever named its schemes.
func (a *account) hasOffered() bool { return a.noteOffers(false) }

// plainHosts returns the last host for which a plain request needed a login, and
// the last for which one did not. Either may be empty.
func (a *account) plainHosts() (guarded, unguarded string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.guarded, a.unguarded
}

func (a *account) noteGuarded(host string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.guarded = host
}

func (a *account) noteUnguarded(host string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unguarded = host
}

// known returns the method with which to start a request for host.
func (a *account) known(host string) method {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.worked.usesPassword() && a.barred(host) != nil {
		return none
	}
	return a.worked
}

// barred returns why the password may not be sent for host now. The caller holds mu.
func (a *account) barred(host string) error {
	switch {
	case a.refusals >= maxRefusals && host != a.goodHost && time.Since(a.lastRefusal) < lockoutPause:
		return fmt.Errorf("%w %d times; lest the account be locked, they are held back for %.0f minutes or until postern is started again",
			errRefused, a.refusals, lockoutPause.Minutes())
	case time.Since(a.refusedHosts[host]) < hostPause:
		return errRefused
	}
	return nil
}

// awaitTurn returns once the password may be sent for host. The caller calls
// done after it has recorded the answer.
func (a *account) awaitTurn(ctx context.Context, host string) (done func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for {
		if err := a.barred(host); err != nil {
			return nil, err
		}
		if a.worked.usesPassword() {
			return func() {}, nil
		}
		// A further trial may start once the last has had its time, if all could
		// be refused without passing the limit.
		wait := trialWait - time.Since(a.lastTrial)
		room := a.refusals+a.trials < maxRefusals
		if a.trials == 0 || room && wait <= 0 {
			a.trials++
			a.lastTrial = time.Now()
			return a.endTrial, nil
		}
		var waited <-chan time.Time
		if room {
			waited = time.After(wait)
		}
		if a.changed == nil {
			a.changed = make(chan struct{})
		}
		changed := a.changed
		a.mu.Unlock()
		select {
		case <-changed:
		case <-waited:
		case <-ctx.Done():
		}
		a.mu.Lock()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func (a *account) endTrial() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.trials--
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

func (a *account) accepted(m method, host string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.worked = m
	if m.usesPassword() {
		a.refusals = 0
		a.goodHost = host
	}
}

func (a *account) refused(m method, host string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.worked == m {
		a.worked = none
	}
	if !m.usesPassword() {
		return
	}
	if a.refusedHosts == nil || len(a.refusedHosts) >= maxRefusedHosts {
		a.refusedHosts = map[string]time.Time{}
	}
	a.refusals++
	a.lastRefusal = time.Now()
	a.refusedHosts[host] = a.lastRefusal
	if host == a.goodHost {
		a.goodHost = ""
	}
}
