package sandbox

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/proxy"
)

// gatedProxy denies everything and reports nothing until it is opened, so that
// the proof's probes reach nowhere and are not taken for the command's.
type gatedProxy struct {
	*proxy.Server
	opened atomic.Bool
}

// newProxy returns a proxy for one attempt, which closes it if it fails.
func (r *run) newProxy() (p *gatedProxy, err error) {
	c := r.cmd
	if c.upstreamFiles == nil {
		files, err := upstream.ReadFiles(c.UpstreamCredentials, c.UpstreamCA)
		if err != nil {
			return nil, err
		}
		c.upstreamFiles = &files
	}
	var ask func(context.Context, allowlist.Dest, event.Decision) bool
	if c.Ask != nil {
		ask = r.asker.ask
	}
	p = &gatedProxy{}
	p.Server, err = proxy.New(proxy.Options{
		Upstream: c.Upstream, NoProxy: c.NoProxy, Env: os.Environ(), UpstreamTimeout: c.UpstreamTimeout,
		UpstreamCredentials: c.upstreamFiles.Credentials, UpstreamCA: c.upstreamFiles.CA,
		SyntheticRange: c.SyntheticRange, CA: r.inspection.ca, Secrets: r.inspection.secrets, Ask: ask, Avoid: r.publishedAddrs(),
		Report: func(e event.Event) {
			if p.opened.Load() {
				r.journal.Record(e)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	r.undo = append(r.undo, p.Close)
	return p, nil
}

func (p *gatedProxy) open(list *allowlist.List) {
	p.opened.Store(true)
	p.SetPolicy(list)
}
