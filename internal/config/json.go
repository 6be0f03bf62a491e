package config

import (
	"bytes"
	"strings"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"
)

// parseJSON returns a JSON object, which may have comments and trailing commas,
// as the tree that YAML would give. It returns nil for any other text.
func parseJSON(text string) *yaml.Node {
	data := jsonLayout(text)
	if data == nil {
		return nil
	}
	root, err := hujson.Parse(data)
	if err != nil {
		return nil
	}
	converter := jsonConverter{data: data, line: 1}
	return converter.node(&root)
}

// jsonLayout returns text with spaces for the odd blanks and Markdown fences
// outside its strings. It returns nil unless text is an object within maxDepth
// and MaxValues, since hujson has no limits of its own.
func jsonLayout(text string) []byte {
	var data []byte
	depth, values := 0, 0
	for text != "" {
		r, size := firstRune(text)
		piece := text[:size]
		switch {
		case isLineEnd(r):
			piece = "\n"
		case isBlank(r):
			piece = " "
		case strings.HasPrefix(text, "```"):
			size = len(firstLine(text))
			piece = ""
		case strings.HasPrefix(text, "//"):
			size = len(firstLine(text))
			piece = withLegacySpaces(text[:size])
		case strings.HasPrefix(text, "/*"):
			comment, _, _ := strings.Cut(text[len("/*"):], "*/")
			size = min(len("/*")+len(comment)+len("*/"), len(text))
			piece = withLegacySpaces(text[:size])
		case values == 0 && r != '{':
			return nil
		case r == '"':
			size = quotedLength(text)
			piece = text[:size]
		case r == '{' || r == '[':
			depth++
			values++
		case r == '}' || r == ']':
			depth--
		case r == ',' || r == ':':
			values++
		}
		if depth > maxDepth || values > MaxValues {
			return nil
		}
		data = append(data, piece...)
		text = text[size:]
	}
	return append(data, '\n') // which ends a last comment
}

// A jsonConverter counts lines as it goes, so it must meet values in their order.
type jsonConverter struct {
	data   []byte
	offset int
	line   int
}

func (c *jsonConverter) node(v *hujson.Value) *yaml.Node {
	c.line += bytes.Count(c.data[c.offset:v.StartOffset], []byte("\n"))
	c.offset = v.StartOffset
	node := &yaml.Node{Line: c.line}
	switch content := v.Value.(type) {
	case *hujson.Object:
		node.Kind = yaml.MappingNode
		for i := range content.Members {
			member := &content.Members[i]
			node.Content = append(node.Content, c.node(&member.Name), c.node(&member.Value))
		}
	case *hujson.Array:
		node.Kind = yaml.SequenceNode
		node.Style = yaml.FlowStyle
		for i := range content.Elements {
			node.Content = append(node.Content, c.node(&content.Elements[i]))
		}
	case hujson.Literal:
		node.Kind = yaml.ScalarNode
		node.Value = content.String()
		if content.Kind() == '"' {
			node.Style = yaml.DoubleQuotedStyle
		}
	}
	return node
}
