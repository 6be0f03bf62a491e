package srt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/sandbox"
)

// network holds rules in postern's own dialect.
type network struct {
	allow, deny []string
	reasons     map[string]string // by deny rule
	allSockets  bool

	externalPort            int // of an HTTP proxy that does the filtering
	parentHTTP, parentHTTPS string
	noProxy                 *string
}

// A domain is an entry of allowedDomains or deniedDomains.
type domain struct {
	host string     // with the brackets of an IPv6 address
	addr netip.Addr // if host is one
	port int        // 0 for all
}

func (d domain) rule() string {
	if d.port == 0 {
		return d.host + ":*"
	}
	return d.host + ":" + strconv.Itoa(d.port)
}

func readNetwork(o *object) network {
	o.require("allowedDomains", "deniedDomains")
	n := network{reasons: map[string]string{}, allSockets: o.flag("allowAllUnixSockets")}
	var addresses []domain
	for _, text := range o.manyTexts("allowedDomains") {
		d, err := parseDomain(text)
		if err == nil && d.host == "*" {
			err = errors.New("* alone is for deniedDomains only")
		}
		if err != nil {
			o.fail("allowedDomains", "%q: %w", text, err)
		}
		if n.allow = append(n.allow, d.rule()); d.addr.IsValid() {
			addresses = append(addresses, d)
		}
	}
	reasons := get[map[string]string](o, "deniedDomainReasons", "an object of strings")
	for _, text := range o.manyTexts("deniedDomains") {
		d, err := parseDomain(text)
		if err != nil {
			o.fail("deniedDomains", "%q: %w", text, err)
		}
		n.deny = append(n.deny, d.rule())
		if reason := reasons[text]; reason != "" {
			n.reasons[d.rule()] = reason
		}
	}
	n.denyRanges(o, addresses)
	n.readProxies(o)
	o.refuse("tlsTerminate", "only postern run inspects TLS, by rules of its own")
	o.refuse("mitmProxy", "it cannot send chosen domains to a proxy on a Unix socket")
	o.refuse("filterRequest", "it runs no JavaScript")
	o.flag("strictAllowlist") // always so: the command line asks nobody
	o.ignore("allowUnixSockets", "allowLocalBinding", "allowMachLookup")
	o.done()
	return n
}

// denyRanges reads deniedResolvedAddresses. One range around one allowed address
// can take 128 rules, so those are counted as they are made.
func (n *network) denyRanges(o *object, allowed []domain) {
	const key = "deniedResolvedAddresses"
	sortByAddress(allowed)
	for _, text := range o.manyTexts(key) {
		prefix, ok := parseRange(text)
		if !ok {
			o.fail(key, "%q is not an address or a range such as 10.0.0.0/8", text)
			continue
		}
		if n.deny = appendDenies(n.deny, prefix, allowed); len(n.deny)+len(n.allow) > config.MaxValues {
			o.fail(key, "with the allowed addresses left out, there are more than %d rules", config.MaxValues)
			return
		}
	}
}

func (n *network) readProxies(o *object) {
	n.externalPort = o.number("httpProxyPort", math.MaxUint16)
	if o.number("socksProxyPort", math.MaxUint16) != 0 && n.externalPort == 0 {
		o.refuse("socksProxyPort", "it has one policy for all clients; set httpProxyPort too")
	}
	parent := o.object("parentProxy")
	address := func(key string) string {
		text := parent.text(key)
		if u, err := url.Parse(text); parent.has(key) && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			parent.fail(key, "must be an http:// or https:// URL") // not quoted: it may hold a password
		}
		return text
	}
	n.parentHTTP, n.parentHTTPS = address("http"), address("https")
	if list := parent.text("noProxy"); parent.has("noProxy") {
		n.noProxy = &list
	}
	parent.done()
}

// parseDomain takes only srt's forms: postern's others would open what srt refuses to start with.
func parseDomain(text string) (d domain, err error) {
	d.host = text
	if i := strings.LastIndexByte(text, ':'); i >= 0 && !strings.HasSuffix(text, "]") {
		port, err := strconv.ParseUint(text[i+1:], 10, 16)
		if err != nil || text[i+1] == '0' {
			return d, errors.New("write a host with no scheme, and a port from 1 to 65535 or none")
		}
		d.host, d.port = text[:i], int(port)
	}
	d.addr, _ = netip.ParseAddr(strings.Trim(d.host, "[]"))
	d.addr = d.addr.Unmap()
	name := strings.TrimPrefix(d.host, "*.")
	isName := strings.Contains(name, ".") && !strings.ContainsAny(name, "*/:") && !strings.ContainsFunc(name, unicode.IsSpace) &&
		name == strings.Trim(name, ".")
	if !isName && d.host != "*" && d.host != "localhost" && (!d.addr.IsValid() || d.host[0] != '[') {
		return d, errors.New("use a form such as example.com, *.example.com:443, 203.0.113.7 or [2001:db8::1]")
	}
	_, err = allowlist.ParseRule(d.rule())
	return d, err
}

func parseRange(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), err == nil
}

func sortByAddress(domains []domain) {
	slices.SortFunc(domains, func(a, b domain) int { return cmp.Or(a.addr.Compare(b.addr), a.port-b.port) })
}

// appendDenies denies prefix, less the allowed addresses on their ports. In srt
// those beat deniedResolvedAddresses, whereas any deny rule would beat them.
// allowed is sorted by address. It stops once rules is past config.MaxValues.
func appendDenies(rules []string, prefix netip.Prefix, allowed []domain) []string {
	allowed = allowed[sort.Search(len(allowed), func(i int) bool { return !allowed[i].addr.Less(prefix.Addr()) }):]
	allowed = allowed[:sort.Search(len(allowed), func(i int) bool { return !prefix.Contains(allowed[i].addr) })]
	if len(allowed) == 0 || len(rules) > config.MaxValues {
		return append(rules, prefix.String())
	}
	if bits := prefix.Bits(); !prefix.IsSingleIP() {
		upper := prefix.Addr().AsSlice()
		upper[bits/8] |= 0x80 >> (bits % 8)
		start, _ := netip.AddrFromSlice(upper)
		rules = appendDenies(rules, netip.PrefixFrom(prefix.Addr(), bits+1), allowed)
		return appendDenies(rules, netip.PrefixFrom(start, bits+1), allowed)
	}
	if allowed[0].port == 0 {
		return rules
	}
	first := 1
	for _, d := range append(slices.Clip(allowed), domain{port: math.MaxUint16 + 1}) {
		if first < d.port {
			rules = append(rules, fmt.Sprintf("%s:%d-%d", allowed[0].host, first, d.port-1))
		}
		first = d.port + 1
	}
	return rules
}

// policy returns the rules of n for a run that began with the proxies of first.
func (n *network) policy(first *network) sandbox.Policy {
	if first.externalPort != 0 {
		return sandbox.Policy{Allow: []string{"*:*"}, Deny: n.deny, AllowPrivate: true}
	}
	return sandbox.Policy{Allow: n.allow, Deny: n.deny, AllowPrivate: true}
}

// route sets the outer proxy of c. If plain HTTP and tunnels have one each,
// which only variables can say, it returns those.
func (n *network) route(c *sandbox.Cmd, h Host) (variables map[string]string) {
	if n.externalPort != 0 {
		c.Upstream, c.NoProxy = "http://127.0.0.1:"+strconv.Itoa(n.externalPort), new("")
		return nil
	}
	c.NoProxy = n.noProxy
	if n.parentHTTP+n.parentHTTPS == "" {
		return nil
	}
	plain := cmp.Or(n.parentHTTP, h.getenv("HTTP_PROXY"), h.getenv("http_proxy"))
	tunnel := cmp.Or(n.parentHTTPS, h.getenv("HTTPS_PROXY"), h.getenv("https_proxy"), plain)
	if plain == "" || plain == tunnel {
		c.Upstream = tunnel
		return nil
	}
	return map[string]string{"http_proxy": plain, "https_proxy": tunnel}
}
