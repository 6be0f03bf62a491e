package config

import (
	"cmp"

	"go.yaml.in/yaml/v3"
)

// checkExtent refuses a document that is too deep or, with its aliases expanded,
// too large. root may be nil.
func checkExtent(root *yaml.Node, from *source) error {
	left := maxAliased
	values := 0
	var walk func(node *yaml.Node, depth int, alias *yaml.Node) error
	walk = func(node *yaml.Node, depth int, alias *yaml.Node) error {
		at := value{source: from, line: node.Line}
		if alias != nil {
			at.line = alias.Line
			left -= 1 + len(node.Value)
		}
		values++
		switch {
		case depth > maxDepth:
			return at.errorf("%w", errTooDeep)
		case left < 0:
			return at.errorf("the aliases expand to more than %d MiB", maxAliased>>20)
		case values > MaxValues:
			return at.errorf("the aliases expand to %w", errTooManyValues)
		case node.Kind == yaml.AliasNode:
			values-- // it counts as what it stands for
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
