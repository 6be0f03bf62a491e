package doctor

import (
	"context"
	"net"
	"sync"

	"github.com/postern/postern/internal/upstream"
)

// Proxy is the outcome of asking one outer proxy for a tunnel to nowhere,
// without credentials.
type Proxy struct {
	URL       string `json:"url"` // without credentials; empty if the setting is unusable
	Reachable bool   `json:"reachable"`
	// Schemes are the kinds of authentication that it offers: none if it asks for none.
	Schemes []string `json:"auth_schemes"`
	Error   string   `json:"error"`
	Fixes   []string `json:"fixes"`
}

const goDirect = "if this host needs no proxy: --upstream none"

// Unusable is the entry for a proxy setting that could not be read.
func Unusable(err error) Proxy {
	return Proxy{Schemes: []string{}, Error: err.Error(), Fixes: []string{goDirect}}
}

// ProbeProxies asks each proxy, until ctx ends.
func ProbeProxies(ctx context.Context, proxies []*upstream.Proxy) []Proxy {
	results := make([]Proxy, len(proxies))
	var probes sync.WaitGroup
	for i, p := range proxies {
		probes.Go(func() { results[i] = probe(ctx, p) })
	}
	probes.Wait()
	return results
}

func probe(ctx context.Context, p *upstream.Proxy) Proxy {
	schemes, err := p.Probe(ctx, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", p.Addr.String())
	})
	result := Proxy{URL: p.String(), Reachable: err == nil, Schemes: append([]string{}, schemes...), Fixes: []string{}}
	if err != nil {
		result.Error, result.Fixes = err.Error(), []string{"to name another: --upstream URL", goDirect}
	}
	return result
}
