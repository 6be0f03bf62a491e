package config

import (
	"fmt"
	"strings"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/presets"
)

// FindPreset returns the preset of that name, or an error that names the nearest.
func FindPreset(name string) (presets.Preset, error) {
	lower := strings.ToLower(name)
	p, ok := presets.Find(lower)
	if !ok {
		return p, fmt.Errorf("unknown preset %s; did you mean %q? \"postern presets\" lists them", show(name), nearest(lower, presets.Names()))
	}
	return p, nil
}

func parsePresets(v value) ([]allowlist.Rule, error) {
	names := items(v.text)
	if len(names) == 0 {
		return nil, v.want("the name of a preset")
	}
	var rules []allowlist.Rule
	for _, name := range names {
		p, err := FindPreset(name)
		if err != nil {
			return nil, v.errorf("%w", err)
		}
		rules = append(rules, p.Rules()...)
	}
	return rules, nil
}
