package importer

import (
	"errors"
	"slices"
	"strings"
)

const (
	webPort  = 80
	lastPort = 65535
)

// Squid imports a list of dstdomain values, or a squid.conf with the files that
// it names.
func Squid(path string) (*Policy, error) {
	lines, err := readDirectives(path)
	if err != nil {
		return nil, err
	}
	c := &squidConf{acls: map[string]*acl{}, policy: &Policy{
		tool:   "Squid",
		always: "narrower: names cannot lead to loopback, link-local or metadata addresses, and an address is not matched by its reverse name.",
	}}
	c.define("all", kindAll)
	c.define("localhost", "src")
	c.define("CONNECT", kindMethod).values = []string{"CONNECT"}
	for _, name := range []string{"manager", "to_localhost", "to_linklocal"} {
		c.define(name, kindGuarded)
	}

	isConf := isSquidConf(lines)
	if isConf {
		err = c.parse(lines, 0)
	} else {
		err = c.define("list", kindDomain).addAll(lines, c.policy)
	}
	if err != nil {
		return nil, err
	}
	if len(c.untranslated) > 0 {
		advice := errors.New("nothing was imported; in a copy of the file, say with http_access what these lines restrict, remove them, and import that")
		return nil, errors.Join(append(c.untranslated, advice)...)
	}
	if len(c.access) == 0 {
		for _, a := range c.lists {
			c.access = append(c.access, access{allow: true, terms: []term{{acl: a}}})
			if isConf {
				c.policy.notef("there is no http_access line, so the acl %s is taken as a list of what to allow", show(a.name))
			}
		}
	} else {
		// Where no line applies, Squid does the opposite of the last.
		last := c.access[len(c.access)-1]
		implied := access{allow: !last.allow}
		if last.refusesClients() {
			implied.allow = false
			c.policy.notef("narrower: %s: what no line allows is denied, where Squid lets the clients that this line spares reach any host", last.at)
		}
		c.access = append(slices.DeleteFunc(c.access, c.setAside), implied)
		c.dropClientTerms()
	}
	c.translate()
	return c.policy, nil
}

// refusesClients reports whether a line is a deny that asks only who connects.
func (line access) refusesClients() bool {
	asksMore := func(t term) bool { return !t.isClient() && t.kind != kindAll }
	return !line.allow && slices.ContainsFunc(line.terms, term.isClient) && !slices.ContainsFunc(line.terms, asksMore)
}

// setAside reports whether a line is no part of the decision by name and port.
// If so, it adds the note or the deny rules that stand for the line.
func (c *squidConf) setAside(line access) bool {
	has := func(test func(term) bool) bool { return slices.ContainsFunc(line.terms, test) }
	switch {
	case has(func(t term) bool { return t.kind == kindGuarded && !t.negated }):
		return true
	case has(term.isClient) && line.allow && !has(func(t term) bool { return t.kind == kindDomain }):
		c.policy.notef("narrower: %s is left out: it lets certain clients reach any host; if the command may too, write \"all\" in their place", line.at)
		return true
	case line.refusesClients():
		c.policy.notef("wider: %s is left out: it refuses certain clients; for postern serve, see allow_client", line.at)
		return true
	}
	for _, t := range line.terms {
		if t.kind == kindAddress && !line.allow && !t.negated && !t.opaque {
			for _, prefix := range t.values {
				c.policy.Deny = append(c.policy.Deny, prefix+":*")
			}
			c.policy.notef("narrower: %s: the addresses of %s are denied whatever else applies", line.at, show(t.name))
			return true
		}
	}
	return false
}

// dropClientTerms makes the remaining lines apply to whoever connects.
func (c *squidConf) dropClientTerms() {
	for i, line := range c.access {
		if j := slices.IndexFunc(line.terms, term.isClient); j >= 0 {
			effect := "narrower"
			if line.allow {
				effect = "wider"
			}
			c.policy.notef("%s: %s applies to every client, whatever %s says", effect, line.at, show(line.terms[j].name))
			c.access[i].terms = slices.DeleteFunc(line.terms, term.isClient)
		}
	}
}

// A verdict is what Squid does with a request.
type verdict int

const (
	denied      verdict = iota
	maybeDenied         // by a line that cannot be translated
	allowed
)

// decide decides as Squid would. An acl that cannot be translated counts against the request.
func (c *squidConf) decide(r request) verdict {
lines:
	for _, line := range c.access {
		var unknown *acl
		for _, t := range line.terms {
			if holds, known := t.holds(r); !known {
				unknown = t.acl
			} else if !holds {
				continue lines
			}
		}
		switch {
		case unknown == nil && line.allow:
			return allowed
		case unknown == nil:
			return denied
		case line.allow:
			c.policy.notef("narrower: %s allows less or nothing: the %s acl %s cannot be translated", line.at, unknown.kind, show(unknown.name))
		default:
			c.policy.notef("narrower: %s denies all that it might: the %s acl %s cannot be translated; rewrite or remove the line",
				line.at, unknown.kind, show(unknown.name))
			return maybeDenied
		}
	}
	return denied
}

// portRanges cuts the ports into ranges that no acl tells apart inside.
func (c *squidConf) portRanges() []portRange {
	cuts := []int{1, webPort, webPort + 1, lastPort + 1}
	for _, a := range c.acls {
		for _, r := range a.ports {
			cuts = append(cuts, r.first, r.last+1)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	ranges := make([]portRange, len(cuts)-1)
	for i := range ranges {
		ranges[i] = portRange{cuts[i], cuts[i+1] - 1}
	}
	return ranges
}

// openPorts returns the ranges in which a class of hosts gets a rule. A rule
// opens tunnels, so plain HTTP alone earns one only on its usual port.
func (c *squidConf) openPorts(host hostClass, ranges []portRange) portSet {
	open := make(portSet, len(ranges))
	for i, r := range ranges {
		open[i] = c.decide(request{host, r.first, true}) == allowed
		if open[i] && r.first != webPort {
			continue
		}
		switch plain := c.decide(request{host, r.first, false}); {
		case plain == maybeDenied:
			open[i] = false // a rule would let through the methods that Squid refuses
		case open[i] || plain == denied:
		case r.first == webPort:
			open[i] = true
			c.policy.notef("wider: port 80 takes tunnels too, where Squid allows only plain HTTP")
		default:
			c.policy.notef("narrower: ports other than 80 are left out where Squid allows only plain HTTP")
		}
	}
	return open
}

// signature is the same for classes that the same lists hold, and so that get
// the same decisions.
func (c *squidConf) signature(host hostClass) string {
	var s strings.Builder
	for _, a := range c.lists {
		if a.holdsHost(host) {
			s.WriteString(a.name + " ")
		}
	}
	return s.String()
}
