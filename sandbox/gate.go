package sandbox

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/proxy"
)

// gatedProxy denies everything and reports nothing until it is opened, so that
// the proof's probes reach nowhere and are not taken for the command's.
type gatedProxy struct {
	*proxy.Server
	opened atomic.Bool
}

// newProxy returns a proxy for one attempt, which closes it if it fails.
func (r *run) newProxy(ctx context.Context) (*gatedProxy, error) {
	p := &gatedProxy{}
	return p, r.await(ctx, "reading the outer proxy's settings, such as Kerberos's files", func() error { return r.initProxy(p) })
}

func (r *run) initProxy(p *gatedProxy) (err error) {
	c := r.cmd
	var ask func(context.Context, allowlist.Dest, event.Decision) bool
	if c.Ask != nil {
		ask = r.asker.ask
	}
	p.Server, err = proxy.New(proxy.Options{
		Upstream: c.Upstream, NoProxy: c.NoProxy, Env: os.Environ(), UpstreamTimeout: c.UpstreamTimeout,
		UpstreamCredentials: r.upstreamFiles.Credentials, UpstreamCA: r.upstreamFiles.CA,
		SyntheticRange: c.SyntheticRange, CA: r.inspection.ca, Secrets: r.inspection.secrets, Ask: ask, Avoid: r.publishedAddrs(),
		Report: func(e event.Event) {
			if closed, ok := e.(event.Close); ok && closed.Error != "" {
				closed.Advice = advise(closed)
				e = closed
			}
			if p.opened.Load() {
				r.journal.Record(e)
			}
		},
	})
	if err != nil {
		return err
	}
	r.undo.add(p.Close)
	return nil
}

func (p *gatedProxy) open(list *allowlist.List) {
	p.opened.Store(true)
	p.SetPolicy(list)
}
