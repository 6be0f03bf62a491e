package config

import (
	"github.com/postern/postern/allowlist"
)

// YAMLText returns decoded text without the odd spaces and Markdown fences that
// a YAML parser refuses. Line numbers stay as they are.
func YAMLText(text string) string { return asYAML(plainSpaces(text)) }

// ParseList parses the content of the list file called name.
func ParseList(name string, data []byte) ([]allowlist.Rule, error) {
	return parseList(data, source{name: name})
}
