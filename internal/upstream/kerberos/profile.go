package kerberos

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// profile is krb5.conf. Of a setting's values the first wins.
type profile map[setting][]string

type setting struct{ section, group, key string }

// loadProfile skips what it cannot read: Kerberos can work with no file at all.
func loadProfile(paths string) profile {
	p := profile{}
	for _, path := range filepath.SplitList(cmp.Or(paths, "/etc/krb5.conf")) {
		p.include(path, maxIncludes)
	}
	return p
}

func (p profile) include(path string, depth int) {
	data, err := readRegular(path)
	if err != nil || depth == 0 {
		return
	}
	var section string
	var groups []string
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		key, value, assigns := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.Trim(value, " \t\"")
		switch words := strings.Fields(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			section = strings.Trim(line, "[]* ")
			groups = nil
		case line[0] == '}':
			groups = groups[:max(len(groups)-1, 0)]
		case assigns && value == "{":
			groups = append(groups, key)
		case assigns:
			s := setting{section, strings.Join(groups, " "), key}
			p[s] = append(p[s], value)
		case words[0] == "include":
			p.include(strings.TrimSpace(line[len(words[0]):]), depth-1)
		case words[0] == "includedir":
			dir := strings.TrimSpace(line[len(words[0]):])
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if name := entry.Name(); name[0] != '.' && (strings.HasSuffix(name, ".conf") || !strings.ContainsAny(name, ".~#")) {
					p.include(filepath.Join(dir, name), depth-1)
				}
			}
		}
	}
}

func (p profile) get(section, key string) string { return cmp.Or(p[setting{section, "", key}]...) }

func (p profile) defaultCache() string {
	uid := strconv.Itoa(os.Getuid())
	return strings.NewReplacer("%{uid}", uid, "%{euid}", uid, "%{USERID}", uid, "%{TEMP}", os.TempDir(), "%{username}", os.Getenv("USER")).
		Replace(cmp.Or(p.get("libdefaults", "default_ccache_name"), "FILE:/tmp/krb5cc_%{uid}"))
}

func (p profile) usesDNS() bool {
	return !slices.Contains([]string{"false", "no", "n", "off", "0"}, strings.ToLower(p.get("libdefaults", "dns_lookup_kdc")))
}

// names reports whether the user has set the realm up.
func (p profile) names(realm string) bool {
	return realm != "" && (realm == p.get("libdefaults", "default_realm") || len(p[setting{"realms", realm, "kdc"}]) > 0)
}

// realmOf returns the realm to which the host is assigned, or "".
func (p profile) realmOf(host string) string {
	for name := host; name != ""; {
		_, parent, _ := strings.Cut(name, ".")
		if realm := cmp.Or(p.get("domain_realm", name), p.get("domain_realm", "."+parent)); realm != "" {
			return realm
		}
		name = parent
	}
	return ""
}
