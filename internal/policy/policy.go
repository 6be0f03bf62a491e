// Package policy leads from the texts of rules to the list that decides, and
// back. The packages below it are sources of rules.
package policy

import (
	"slices"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/policy/hostaddr"
)

// Parse returns the texts as rules, or the error of the first that is none.
func Parse(texts []string) ([]allowlist.Rule, error) {
	rules := make([]allowlist.Rule, len(texts))
	for i, text := range texts {
		rule, err := allowlist.ParseRule(text)
		if err != nil {
			return nil, err
		}
		rules[i] = rule
	}
	return rules, nil
}

// AppendTexts appends the rules, as they were written, to texts.
func AppendTexts(texts []string, rules []allowlist.Rule) []string {
	texts = slices.Grow(texts, len(rules))
	for _, rule := range rules {
		texts = append(texts, rule.String())
	}
	return texts
}

// NewList returns a list that guards this host's own addresses, as every list
// that decides on connections must.
func NewList(o allowlist.Options) *allowlist.List {
	o.Own = hostaddr.Own
	return allowlist.New(o)
}
