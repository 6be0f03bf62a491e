package importer

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The types of acl that are translated, and two for Squid's built-in ones.
const (
	kindDomain  = "dstdomain"
	kindPort    = "port"
	kindMethod  = "method"
	kindAddress = "dst"
	kindAll     = "(all)"     // always matches
	kindGuarded = "(guarded)" // matches nothing that an imported rule can open
)

// An acl is a named condition.
type acl struct {
	name, kind string
	hosts      map[hostClass]bool
	ports      []portRange
	values     []string // methods in capitals, or address ranges
	opaque     bool     // it holds a value that cannot be translated
}

// A hostClass is one host, or the names below it. The zero value with below
// set is every host.
type hostClass struct {
	host  string
	below bool
}

// parent returns the next wider class, and false if c is every host already.
func (c hostClass) parent() (hostClass, bool) {
	if isAddress(c.host) {
		return hostClass{below: true}, true
	}
	_, rest, _ := strings.Cut(c.host, ".")
	return hostClass{rest, true}, c.host != ""
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil
}

type portRange struct{ first, last int }

func (a *acl) needsValues() bool {
	return a.kind == kindDomain || a.kind == kindPort || a.kind == kindMethod || a.kind == kindAddress
}

// isClient reports whether the acl asks who connects, rather than where to.
func (a *acl) isClient() bool {
	return slices.Contains(strings.Fields("src srcdomain srcdom_regex arp eui64 proxy_auth proxy_auth_regex ident ident_regex"), a.kind)
}

func (a *acl) addAll(lines []directive, p *Policy) error {
	for _, d := range lines {
		for _, word := range d.words {
			if err := a.add(word, d.at, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *acl) add(word string, at place, p *Policy) error {
	switch a.kind {
	case kindDomain:
		return a.addDomain(word, at, p)
	case kindPort:
		first, last, isRange := strings.Cut(word, "-")
		if !isRange {
			last = first
		}
		lo, loErr := strconv.ParseUint(first, 10, 16)
		hi, hiErr := strconv.ParseUint(last, 10, 16)
		if loErr != nil || hiErr != nil || lo > hi {
			return at.errorf("%s is not a port or a range of ports", show(word))
		}
		a.ports = append(a.ports, portRange{max(int(lo), 1), int(hi)})
	case kindMethod:
		a.values = append(a.values, strings.ToUpper(word))
	case kindAddress:
		if addr, err := netip.ParseAddr(word); err == nil {
			word += "/" + strconv.Itoa(addr.BitLen())
		}
		prefix, err := netip.ParsePrefix(word)
		a.opaque = a.opaque || err != nil || prefix.Addr().Is4In6()
		if !a.opaque {
			a.values = append(a.values, prefix.Masked().String())
		}
	}
	return nil
}

func (a *acl) addDomain(word string, at place, p *Policy) error {
	if strings.Contains(word, "*") {
		p.notef("%s: %s is left out: Squid takes * literally, so it matches nothing; a leading dot covers the names below", at, show(word))
		return nil
	}
	host, withBelow := strings.CutPrefix(word, ".")
	dest, err := parseHost(host)
	switch {
	case err != nil || withBelow && dest.Addr().IsValid():
		return at.errorf("%s is not a dstdomain; want names such as example.com or .example.com, separated by white space", show(word))
	case dest.Loopback():
		p.notef("narrower: %s: %s is left out: it is Squid's own machine; localhost:PORT bridges a port of this one", at, word)
	default:
		a.hosts[hostClass{host: ruleHost(dest)}] = true
		if withBelow {
			a.hosts[hostClass{dest.Host(), true}] = true
		}
	}
	return nil
}

func (a *acl) holdsHost(c hostClass) bool {
	for ok := true; ok; c, ok = c.parent() {
		if a.hosts[c] {
			return true
		}
	}
	return false
}

// A request is what Squid decides on.
type request struct {
	host   hostClass
	port   int
	tunnel bool
}

// holds reports whether the term holds for r, and whether that can be known.
func (t term) holds(r request) (holds, known bool) {
	switch t.kind {
	case kindAll:
		holds = true
	case kindGuarded:
	case kindDomain:
		holds = t.holdsHost(r.host)
	case kindPort:
		holds = slices.ContainsFunc(t.ports, func(p portRange) bool { return p.first <= r.port && r.port <= p.last })
	case kindMethod:
		if !r.tunnel && slices.ContainsFunc(t.values, func(method string) bool { return method != "CONNECT" }) {
			return false, false
		}
		holds = r.tunnel && slices.Contains(t.values, "CONNECT")
	default:
		return false, false
	}
	return holds != t.negated, true
}
