package upstream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/command/envname"
)

// Router picks the way to a destination. The zero Router always goes direct.
type Router struct {
	tunnel, plain *Proxy
	bypass        []bypass
}

// NewRouter takes the outer proxy from address, which is a URL, "none", or ""
// for the proxy variables in environ. A non-nil noProxy replaces NO_PROXY.
func NewRouter(address string, noProxy *string, environ []string) (*Router, error) {
	r := &Router{}
	var err error
	switch address = strings.TrimSpace(address); {
	case strings.EqualFold(address, "none"):
		return r, nil
	case address != "":
		if r.tunnel, err = parse(address); err != nil {
			return nil, fmt.Errorf("bad outer proxy in --upstream: %w", err)
		}
		r.plain = r.tunnel
	default:
		if r.tunnel, err = fromEnviron(environ, "https_proxy", "all_proxy", "http_proxy"); err != nil {
			return nil, err
		}
		if r.plain, err = fromEnviron(environ, "http_proxy", "all_proxy", "https_proxy"); err != nil {
			return nil, err
		}
		if r.plain != nil && r.plain.same(r.tunnel) {
			r.plain = r.tunnel
		}
	}
	_, list := variable(environ, "no_proxy")
	if noProxy != nil {
		list = *noProxy
	}
	r.bypass = parseBypass(list)
	return r, nil
}

func fromEnviron(environ []string, names ...string) (*Proxy, error) {
	for _, name := range names {
		if name, value := variable(environ, name); value != "" {
			p, err := parse(value)
			if err != nil {
				return nil, fmt.Errorf("bad outer proxy in %s: %w", name, err)
			}
			return p, nil
		}
	}
	return nil, nil
}

// variable prefers the lower-case spelling, as curl does. Empty counts as unset.
func variable(environ []string, lower string) (name, value string) {
	for _, name := range []string{lower, strings.ToUpper(lower)} {
		for _, kv := range environ {
			if v, ok := envname.Value(kv, name); ok {
				value = strings.TrimSpace(v)
			}
		}
		if value != "" {
			return name, value
		}
	}
	return "", ""
}

// Route returns the proxy for d, or nil to go direct. plain is set for a plain
// HTTP request, and unset for a tunnel.
func (r *Router) Route(d allowlist.Dest, plain bool) *Proxy {
	if d.Loopback() || slices.ContainsFunc(r.bypass, func(b bypass) bool { return b.matches(d) }) {
		return nil
	}
	if plain {
		return r.plain
	}
	return r.tunnel
}

// Proxies returns the outer proxies: none, one or two.
func (r *Router) Proxies() []*Proxy {
	if r.tunnel == nil {
		return nil
	}
	return slices.Compact([]*Proxy{r.tunnel, r.plain})
}

// String lists the outer proxies without their credentials.
func (r *Router) String() string {
	var urls []string
	for _, p := range r.Proxies() {
		urls = append(urls, p.String())
	}
	return strings.Join(slices.Compact(urls), ", ")
}
