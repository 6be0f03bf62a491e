package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/command/program"
)

// table is rules in the form that iptables -S prints.
type table struct {
	name  string
	rules []string
}

func (t *table) add(format string, args ...any) {
	t.rules = append(t.rules, fmt.Sprintf(format, args...))
}

// IPTables installs the capture with iptables and ip6tables, found on path, and
// reads it back. Where the default back end fails, as on a kernel without
// nftables, it tries the legacy one.
func (c Capture) IPTables(path string) error {
	var group errgroup.Group
	for _, f := range c.Families {
		group.Go(func() error {
			name := "ip6tables"
			if f.Own.Is4() {
				name = "iptables"
			}
			tables := c.tables(f)
			if err := restore(path, name, tables); err != nil {
				name += "-legacy"
				if legacyErr := restore(path, name, tables); legacyErr != nil {
					return bothFailed(err, legacyErr)
				}
			}
			return readBack(path, name, tables)
		})
	}
	return group.Wait()
}

// bothFailed keeps what the legacy back end said, which may name a module to load.
// That it is not installed is no cause: the default one should have worked.
func bothFailed(err, legacyErr error) error {
	if errors.Is(legacyErr, program.ErrMissing) {
		return err
	}
	if errors.Is(err, program.ErrMissing) {
		return legacyErr
	}
	return fmt.Errorf("%w; %w", err, legacyErr)
}

func (c Capture) tables(f Family) []*table {
	nat, filter := &table{name: "nat"}, &table{name: "filter"}
	filter.add("-P OUTPUT DROP")
	for _, p := range f.local() {
		filter.add("-A OUTPUT -d %s -j ACCEPT", p)
	}
	if f.Own.Is6() {
		// slirp4netns asks for the link address before it delivers an answer.
		filter.add("-A OUTPUT -p ipv6-icmp -m icmp6 --icmpv6-type 136 -j ACCEPT")
	}

	// A datagram to port 53 goes to the resolver unless a rule lets it out.
	toResolver := fmt.Sprintf("-p udp -m udp --dport %d -j REDIRECT --to-ports %[1]d", dnsPort)
	for _, p := range f.local() {
		nat.add("-A OUTPUT -d %s %s", p, toResolver)
		nat.add("-A OUTPUT -d %s -j ACCEPT", p)
	}
	report := func(t *table, match string) {
		if c.Report {
			t.add("-A OUTPUT %s -j NFLOG --nflog-group %d", match, logGroup)
		}
	}
	for _, s := range f.of(c.Listed) {
		match, port := s.match("tcp"), f.Port
		if !s.Allowed {
			report(nat, match)
			port = f.Spare
		}
		nat.add("-A OUTPUT %s -j REDIRECT --to-ports %d", match, port)
	}
	report(nat, "-p tcp")
	nat.add("-A OUTPUT -p tcp -j REDIRECT --to-ports %d", f.Spare)
	for _, s := range f.of(c.Datagrams) {
		verdict, lookups := "DROP", toResolver
		if s.Allowed {
			verdict, lookups = "ACCEPT", "-j ACCEPT"
		} else {
			report(filter, s.match("udp"))
		}
		filter.add("-A OUTPUT %s -j %s", s.match("udp"), verdict)
		if s.First <= dnsPort && dnsPort <= s.Last {
			nat.add("-A OUTPUT -d %s %s", s.Prefix, lookups)
		}
	}
	nat.add("-A OUTPUT %s", toResolver)
	report(filter, "-p udp")

	mangle := &table{name: "mangle"}
	if spans := f.of(c.Bridged); len(spans) > 0 {
		toProxy := fmt.Sprintf("-j TPROXY --on-port %d --on-ip %s", f.Bridged, f.loopback())
		mangle.add("-A PREROUTING -p tcp -m socket --transparent %s", toProxy)
		mangle.add("-A PREROUTING -m socket --nowildcard -j ACCEPT")
		for _, s := range spans {
			mangle.add("-A PREROUTING %s %s", s.match("tcp"), toProxy)
		}
	}
	// A socket bound to the tap device sends even loopback addresses through it,
	// and slirp4netns would deliver them on the host. Only after routing is the
	// device of a redirected packet known.
	for _, p := range f.local() {
		mangle.add("-A POSTROUTING -d %s ! -o lo -j DROP", p)
	}
	if c.Untracked {
		// First, so that a kernel without it fails before anything is set.
		return []*table{untracked(f), filter, nat, mangle}
	}
	return []*table{filter, nat, mangle}
}

func untracked(f Family) *table {
	raw := &table{name: "raw"}
	for _, port := range f.trackedPorts() {
		protocol := "tcp"
		if port.udp {
			protocol = "udp"
		}
		raw.add("-A OUTPUT -p %s -m %[1]s --sport %d -j ACCEPT", protocol, port.number)
		raw.add("-A OUTPUT -p %s -m %[1]s --dport %d -j ACCEPT", protocol, port.number)
	}
	for _, p := range f.local() {
		raw.add("-A OUTPUT -d %s -p tcp -j CT --notrack", p)
		raw.add("-A OUTPUT -d %s -p udp -j CT --notrack", p)
	}
	return raw
}

func (s Span) match(protocol string) string {
	return fmt.Sprintf("-d %s -p %s -m %[2]s --dport %d:%d", s.Prefix, protocol, s.First, s.Last)
}

func restore(path, name string, tables []*table) error {
	var script strings.Builder
	for _, t := range tables {
		fmt.Fprintf(&script, "*%s\n%s\nCOMMIT\n", t.name, strings.Join(t.rules, "\n"))
	}
	_, err := run(path, script.String(), name+"-restore")
	return err
}

func readBack(path, name string, tables []*table) error {
	for _, t := range tables {
		listing, err := run(path, "", name, "-t", t.name, "-S")
		if err != nil {
			return err
		}
		if !slices.Equal(outline(strings.Split(listing, "\n")), outline(t.rules)) {
			return fmt.Errorf("%s: the %s table does not hold the rules that were set", name, t.name)
		}
	}
	return nil
}

// outline reduces rules to their chains and targets, which every version of
// iptables prints alike.
func outline(rules []string) (steps []string) {
	for _, rule := range rules {
		words := strings.Fields(rule)
		if jump := slices.Index(words, "-j"); jump > 1 && jump+1 < len(words) {
			steps = append(steps, words[1]+" "+words[jump+1])
		} else if len(words) == 3 && words[0] == "-P" && words[2] != "ACCEPT" {
			steps = append(steps, rule)
		}
	}
	return steps
}

// run has no time-out of its own: the set-up deadline ends this whole process.
func run(path, input, name string, args ...string) (string, error) {
	file, err := program.FindHelper(name, path)
	if err != nil {
		return "", err
	}
	cmd := exec.Command(file, args...)
	// The legacy back end's lock is the namespace itself, so no other holder matters.
	cmd.Env = []string{"PATH=" + path, "XTABLES_LOCKFILE=/proc/self/ns/net", "LC_ALL=C"}
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %s", name, cmp.Or(complaint(string(exit.Stderr)), exit.Error()))
	}
	return string(out), err
}

// complaint returns the first line of iptables' own. The legacy back end may run
// modprobe before that, which in a user namespace fails whatever the cause.
func complaint(stderr string) string {
	for line := range strings.Lines(stderr) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "modprobe:") {
			return line
		}
	}
	return ""
}
