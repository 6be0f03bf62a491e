package proxy

import (
	"sync"

	"github.com/postern/postern/allowlist"
)

// destSet remembers destinations, and forgets them all when it is full.
type destSet struct {
	mu    sync.Mutex
	dests map[allowlist.Dest]bool
}

func (t *destSet) add(d allowlist.Dest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dests == nil || len(t.dests) >= maxLookups {
		t.dests = map[allowlist.Dest]bool{}
	}
	t.dests[d] = true
}

func (t *destSet) has(d allowlist.Dest) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dests[d]
}
