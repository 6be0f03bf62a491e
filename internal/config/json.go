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
	return converter.outline(&root).node()
}

// jsonLayout returns text with spaces for the odd blanks and Markdown fences
// outside its strings. It returns nil unless text is an object within maxDepth
// and MaxValues, since hujson has no limits of its own.
func jsonLayout(text string) []byte {
	data := make([]byte, 0, len(text)+1)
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
	return append(data, '\n') // hujson needs a line end after a final // comment
}

// A jsonConverter counts lines as it goes, so it must meet values in their order.
type jsonConverter struct {
	data   []byte
	offset int
	line   int
}

// A jsonValue stands between hujson's tree and YAML's. Both are large, and this
// lets the first be freed before the second is built.
type jsonValue struct {
	kind     yaml.Kind
	style    yaml.Style
	line     int
	text     string
	children []jsonValue
}

func (c *jsonConverter) outline(v *hujson.Value) jsonValue {
	c.line += bytes.Count(c.data[c.offset:v.StartOffset], []byte("\n"))
	c.offset = v.StartOffset
	out := jsonValue{line: c.line}
	switch content := v.Value.(type) {
	case *hujson.Object:
		out.kind = yaml.MappingNode
		for i := range content.Members {
			member := &content.Members[i]
			out.children = append(out.children, c.outline(&member.Name), c.outline(&member.Value))
		}
	case *hujson.Array:
		out.kind = yaml.SequenceNode
		out.style = yaml.FlowStyle
		out.children = make([]jsonValue, len(content.Elements))
		for i := range content.Elements {
			out.children[i] = c.outline(&content.Elements[i])
		}
	case hujson.Literal:
		out.kind = yaml.ScalarNode
		out.text = content.String()
		if content.Kind() == '"' {
			out.style = yaml.DoubleQuotedStyle
		}
	}
	return out
}

func (v jsonValue) node() *yaml.Node {
	node := &yaml.Node{Kind: v.kind, Style: v.style, Line: v.line, Value: v.text, Content: make([]*yaml.Node, len(v.children))}
	for i, child := range v.children {
		node.Content[i] = child.node()
	}
	return node
}
