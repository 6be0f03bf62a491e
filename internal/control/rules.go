package control

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/sandbox"
)

// maxWarnings keeps the reply to a wide rule readable, and its search short.
const maxWarnings = 10

// allow adds rules, and lifts the same denies unless the run started with them.
func (s *Server) allow(rules []string) (warnings []string, err error) {
	var denies []string
	err = s.cmd.UpdatePolicy(func(p *sandbox.Policy) error {
		p.Allow = with(p.Allow, rules...)
		added, configured := setOf(rules), setOf(s.firstDenies)
		p.Deny = slices.DeleteFunc(p.Deny, func(deny string) bool { return added[key(deny)] && !configured[key(deny)] })
		denies = p.Deny
		return nil
	})
	if err != nil {
		return nil, err
	}
	return overrides(rules, denies), nil
}

func (s *Server) deny(rules []string) error {
	return s.cmd.UpdatePolicy(func(p *sandbox.Policy) error {
		p.Deny = with(p.Deny, rules...)
		return nil
	})
}

// key is equal for rules that are spelt the same.
func key(rule string) string { return strings.ToLower(strings.TrimSpace(rule)) }

func setOf(rules []string) map[string]bool {
	set := make(map[string]bool, len(rules))
	for _, rule := range rules {
		set[key(rule)] = true
	}
	return set
}

// with appends the rules that list lacks.
func with(list []string, rules ...string) []string {
	has := setOf(list)
	for _, rule := range rules {
		if !has[key(rule)] {
			list, has[key(rule)] = append(list, strings.TrimSpace(rule)), true
		}
	}
	return list
}

// overrides names the denies that beat all or part of the allows. Where two
// rules overlap, the overlap holds a host and a port that one of them spells out.
func overrides(allows, denies []string) (warnings []string) {
	allowed := allowlist.New(allowlist.Options{Allow: parseRules(allows)})
	denied := allowlist.New(allowlist.Options{Deny: parseRules(denies)})
	var hosts []string
	ports := []uint16{80, 443, 22} // those that a rule can imply
	for _, rule := range slices.Concat(allows, denies) {
		host, port := example(rule)
		if hosts = append(hosts, host...); port != 0 && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	for _, host := range hosts {
		for _, port := range ports {
			dest, err := allowlist.NewDest(host, port)
			if err != nil {
				break
			}
			allow, deny := allowed.Decide(dest), denied.Decide(dest)
			if !allow.Allowed || deny.Reason != allowlist.DenyRule {
				continue
			}
			text := fmt.Sprintf("the deny rule %s still overrides %s", deny.Rule, allow.Rule)
			if !slices.Contains(warnings, text) {
				if warnings = append(warnings, text); len(warnings) == maxWarnings {
					return warnings
				}
			}
		}
	}
	return warnings
}

// parseRules is for rules that the policy has accepted.
func parseRules(texts []string) []allowlist.Rule {
	rules := make([]allowlist.Rule, len(texts))
	for i, text := range texts {
		rules[i], _ = allowlist.ParseRule(text)
	}
	return rules
}

// example guesses hosts that a rule matches, and its first port or 0. The lists
// check each guess, so a wrong one does no harm.
func example(rule string) (hosts []string, port uint16) {
	rule = strings.TrimSpace(rule)
	if _, rest, ok := strings.Cut(rule, "://"); ok {
		rule = rest
	}
	spellings := []string{rule}
	if i := strings.LastIndexByte(rule, ':'); i >= 0 {
		first, _, _ := strings.Cut(strings.TrimSuffix(rule[i+1:], "/"), "-")
		number, _ := strconv.ParseUint(first, 10, 16)
		spellings, port = append(spellings, rule[:i]), uint16(number)
	}
	for _, host := range spellings {
		host, _, _ = strings.Cut(host, "/")
		host = strings.ReplaceAll(strings.Trim(host, "[]"), "*", "x")
		if name, ok := strings.CutPrefix(host, "."); ok {
			hosts, host = append(hosts, name), "x"+host
		}
		hosts = append(hosts, host)
	}
	return hosts, port
}
