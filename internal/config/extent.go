package config

import (
	"cmp"
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/textfile"
)

const (
	// maxDepth is far more than any setting takes, and ends an alias that holds itself.
	maxDepth = 32
	// maxAliased bounds the bytes that a document's aliases stand for, so that a
	// small file cannot cost more than the largest.
	maxAliased = textfile.MaxPolicy
)

var errTooDeep = errors.New("lists, mappings or aliases are nested too deeply; a setting takes a value or a list of values")

// checkExtent refuses a document that is too deep or, with its aliases expanded,
// too large. root may be nil.
func checkExtent(root *yaml.Node, from *source) error {
	left := maxAliased
	var walk func(node *yaml.Node, depth int, alias *yaml.Node) error
	walk = func(node *yaml.Node, depth int, alias *yaml.Node) error {
		at := value{source: from, line: node.Line}
		if alias != nil {
			at.line = alias.Line
			left -= 1 + len(node.Value)
		}
		switch {
		case depth > maxDepth:
			return at.errorf("%w", errTooDeep)
		case left < 0:
			return at.errorf("the aliases expand to more than %d MiB", maxAliased>>20)
		case node.Kind == yaml.AliasNode:
			return walk(node.Alias, depth+1, cmp.Or(alias, node))
		}
		for _, child := range node.Content {
			if err := walk(child, depth+1, alias); err != nil {
				return err
			}
		}
		return nil
	}
	if root == nil {
		return nil
	}
	return walk(root, 0, nil)
}
