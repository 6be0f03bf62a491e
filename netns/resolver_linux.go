package netns

import (
	"net/netip"
	"os"
	"slices"
	"strings"
)

// ResolverFiles returns, by path, the contents that must stand in for the host's
// files so that every lookup goes to postern's resolver on 127.0.0.1.
func ResolverFiles() map[string]string {
	// With no search line, resolvers would search the domain of the host's name.
	files := map[string]string{"/etc/resolv.conf": "nameserver 127.0.0.1\nsearch .\n"}
	hostname, _ := os.Hostname()
	replace := func(path string, rewrite func(string) string) {
		text, err := os.ReadFile(path)
		if err != nil {
			return // the command cannot read it either
		}
		// Root gets a copy in any case, or its edits would steer postern's own lookups.
		if inside := rewrite(string(text)); inside != string(text) || os.Geteuid() == 0 {
			files[path] = inside
		}
	}
	replace("/etc/nsswitch.conf", filesThenDNS)
	replace("/etc/hosts", func(text string) string { return loopbackHosts(text, hostname) })
	return files
}

// filesThenDNS takes out resolve, mdns and the like, which ask daemons on the host.
func filesThenDNS(nsswitch string) string {
	var out strings.Builder
	for line := range strings.Lines(nsswitch) {
		database, sources, _ := strings.Cut(line, ":")
		if strings.EqualFold(strings.TrimSpace(database), "hosts") && !slices.Equal(strings.Fields(sources), []string{"files", "dns"}) {
			line = "hosts: files dns\n"
		}
		out.WriteString(line)
	}
	return out.String()
}

// loopbackHosts keeps the lines for loopback addresses. With any other line, a
// client would connect to an address without a lookup, and a rule for the name would
// not match. The host's own name still resolves, since Java and sudo look it up.
func loopbackHosts(hosts, hostname string) string {
	var out strings.Builder
	named := hostname == ""
	for line := range strings.Lines(hosts) {
		entry, _, _ := strings.Cut(line, "#")
		if fields := strings.Fields(entry); len(fields) > 0 {
			if addr, err := netip.ParseAddr(fields[0]); err != nil || !addr.IsLoopback() {
				continue
			}
			named = named || slices.ContainsFunc(fields[1:], func(name string) bool { return strings.EqualFold(name, hostname) })
		}
		out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !named {
		out.WriteString("127.0.1.1 " + hostname + "\n")
	}
	return out.String()
}
