// Package importer translates the allowlists of other tools into postern
// configs. Where postern cannot say the same, the config is narrower and a note
// says so; the few notes that start "wider" concern what postern cannot see.
package importer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/textfile"
)

// maxShown bounds how much of the input a message repeats.
const maxShown = 80

// A Policy is the result of an import.
type Policy struct {
	Allow, Deny []string
	Audit       bool
	// Notes say where this input's meaning could not be kept.
	Notes []string

	tool   string
	always string // the difference that holds for every import from the tool
}

func (p *Policy) notef(format string, args ...any) {
	if note := event.Printable(fmt.Sprintf(format, args...)); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// Warnings say where the policy lets a command reach any host at all.
func (p *Policy) Warnings() (warnings []string) {
	for _, rule := range p.Allow {
		if hostOf(rule) == "*" {
			warnings = append(warnings, fmt.Sprintf("warning: the rule %q allows every host that is not denied; check that this is meant", rule))
		}
	}
	if p.Audit {
		warnings = append(warnings, "warning: the source only audits, so the config blocks no host")
	}
	return warnings
}

// YAML returns the policy as a config file, with the notes and warnings as comments.
func (p *Policy) YAML() string {
	lines := []string{"# Imported from " + p.tool + " by postern import.", "# " + p.always}
	for _, note := range slices.Concat(p.Notes, p.Warnings()) {
		lines = append(lines, "# "+note)
	}
	if p.Audit {
		lines = append(lines, "audit: true  # the source only audits; remove this line to enforce")
	}
	if slices.ContainsFunc(p.Allow, func(rule string) bool { return rule[0] == '.' || strings.Contains(hostOf(rule), "*") }) {
		lines = append(lines, "allow_private: true  # as in "+p.tool+"; remove this line to keep wildcards off private addresses")
	}
	if len(p.Allow) == 0 {
		lines = append(lines, "allow: []")
	}
	return strings.Join(slices.Concat(lines, sequence("allow", p.Allow), sequence("deny", p.Deny)), "\n") + "\n"
}

func hostOf(rule string) string { return rule[:strings.LastIndexByte(rule, ':')] }

func sequence(key string, rules []string) (lines []string) {
	for i, rule := range rules {
		if i == 0 {
			lines = append(lines, key+":")
		}
		lines = append(lines, "  - "+strconv.Quote(rule))
	}
	return lines
}

// A place is a line of an input file.
type place struct {
	file string
	line int
}

func (p place) String() string { return p.file + ":" + strconv.Itoa(p.line) }

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// show quotes a word of the input, unless it may be a URL with a password.
func show(word string) string {
	if strings.Contains(word, "@") {
		return "a word with @"
	}
	return strconv.Quote(word[:min(len(word), maxShown)])
}

func readText(path string) (text string, err error) {
	data, err := textfile.Read(path, textfile.MaxPolicy)
	if err == nil {
		text, err = textfile.Decode(data)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %q: %w", path, err)
	}
	return text, nil
}

// words splits a line at white space, up to a comment.
func words(line string) []string {
	fields := strings.Fields(line)
	if i := slices.IndexFunc(fields, func(word string) bool { return word[0] == '#' }); i >= 0 {
		return fields[:i]
	}
	return fields
}

// parseHost normalises a name, or an address with or without brackets.
func parseHost(host string) (allowlist.Dest, error) {
	if strings.HasPrefix(host, "[") {
		return allowlist.ParseDest(host + ":1")
	}
	return allowlist.NewDest(host, 1)
}

// ruleHost returns d's host as a rule spells it before a port.
func ruleHost(d allowlist.Dest) string { return hostOf(d.String()) }
