package config

import (
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/allowlist"
)

// maxRuleText leaves room for a pasted URL, and keeps an error from repeating
// a whole file that is no list.
const maxRuleText = 2048

// parseRules parses a flag, a variable or an entry of a config document.
func parseRules(v value) ([]allowlist.Rule, error) {
	rules, err := appendRules(nil, items(v.text), v)
	// An empty rule is usually an unset shell variable, which in a deny would
	// leave open what the user meant to close.
	commentedOut := v.key != "" && strings.Contains(v.text, "#")
	if err == nil && len(rules) == 0 && !commentedOut {
		return nil, v.errorf("empty rule %s", show(v.text))
	}
	return rules, err
}

// readRules parses the list file that named names.
func readRules(named value) ([]allowlist.Rule, error) {
	data, file, err := readFile(named)
	if err != nil {
		return nil, err
	}
	return parseList(data, file)
}

func parseList(data []byte, file source) ([]allowlist.Rule, error) {
	v := value{source: &file}
	text, err := decode(data)
	if err != nil {
		return nil, v.errorf("%w", err)
	}
	var rules []allowlist.Rule
	for line := range strings.Lines(text) {
		v.line++
		v.text = line
		uncommented, _, _ := strings.Cut(line, "#")
		if rules, err = appendRules(rules, items(uncommented), v); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

// appendRules parses texts, the items of v.
func appendRules(rules []allowlist.Rule, texts []string, v value) ([]allowlist.Rule, error) {
	for _, item := range texts {
		if strings.ContainsRune(item, utf8.RuneError) {
			return nil, v.errorf("%w", errNotUTF8)
		}
		if len(item) > maxRuleText {
			return nil, v.errorf("%s is too long for a rule", show(item))
		}
		rule, err := allowlist.ParseRule(item)
		switch {
		case err != nil && mayHoldPassword(v.text):
			return nil, v.errorf("bad rule %s", show(v.text))
		case err != nil:
			return nil, v.errorf("%w", err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}
