// Package presets holds named lists of the hosts that well-known services use.
// It connects to none of them: a list is as current as the binary.
package presets

import (
	"slices"

	"github.com/postern/postern/allowlist"
)

// A Preset is the hosts of one service.
type Preset struct {
	Name    string
	Summary string
	Sources []string // URLs of the pages that name the hosts
	Caveat  string   // what the vendor's own pages did not confirm, or ""
	Hosts   []Host
}

// A Host is one rule of a preset.
type Host struct {
	Rule    string
	Purpose string
	// Uploads is set where anyone can get an account and send data that they
	// can read later, so that allowing the host is a way out for secrets.
	Uploads bool
}

// Find returns the preset of that name.
func Find(name string) (Preset, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(p Preset) bool { return p.Name == name }); i >= 0 {
		return all[i], true
	}
	return Preset{}, false
}

// Names returns the names of [All].
func Names() []string {
	var names []string
	for _, p := range All() {
		names = append(names, p.Name)
	}
	return names
}

// Rules parses the preset's hosts.
func (p Preset) Rules() []allowlist.Rule {
	rules := make([]allowlist.Rule, len(p.Hosts))
	for i, h := range p.Hosts {
		// A test parses them all, and the zero Rule would match nothing.
		rules[i], _ = allowlist.ParseRule(h.Rule)
	}
	return rules
}

// Uploads reports whether any of the hosts accepts uploads from anyone.
func (p Preset) Uploads() bool {
	return slices.ContainsFunc(p.Hosts, func(h Host) bool { return h.Uploads })
}
