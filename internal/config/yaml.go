package config

import (
	"errors"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/textfile"
)

// parseDocument returns the root of the only document in data, or nil if there is none.
func parseDocument(data []byte, from *source) (*yaml.Node, error) {
	SpareMemory(len(data))
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, value{source: from}.errorf("%w", err)
	}
	if root := parseJSON(text); root != nil {
		return root, nil
	}
	l := newLayout(text, from)
	if err := l.run(); err != nil {
		return nil, err
	}
	return parseYAML(l.out.String(), from)
}

func parseYAML(text string, from *source) (*yaml.Node, error) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, checkExtent(root, from)
		case err != nil:
			return nil, syntaxError(err, text, from)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, value{source: from, line: document.Line}.errorf("a second YAML document; put all settings in one")
		default:
			root = document.Content[0]
		}
	}
}

// syntaxError explains the parser's err without repeating any line of text.
func syntaxError(err error, text string, from *source) error {
	at := value{source: from}
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(problem, "line "); ok {
		var number string
		number, problem, _ = strings.Cut(rest, ": ")
		at.line, _ = strconv.Atoi(number)
	}
	if strings.Contains(problem, "exceeded max depth") {
		at.line = max(at.line, 1)
		return at.errorf("%w", errTooDeep)
	}
	if line, rule := findUnquotedRule(text); line > 0 {
		at.line = line
		return at.errorf("YAML needs quotes around this rule: write %s", show(rule))
	}
	if strings.HasPrefix(problem, "unknown anchor") {
		// The only message of the parser that holds input.
		return at.errorf("YAML needs quotes around a value that starts with *")
	}
	at.line = max(at.line, 1) // the parser leaves out the number of the first line
	return at.errorf("bad YAML or JSON on or after this line: %s", problem)
}

// findUnquotedRule returns the first word that YAML must misread, *.example.com
// as an alias or [2001:db8::1]:443 as a list, and its line; or line 0.
func findUnquotedRule(text string) (int, string) {
	isBreak := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	anchors := anchorsIn(text)
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = cutComment(line)
		if strings.Contains(line, "upstream") || mayHoldPassword(line) {
			continue
		}
		quoted := false
		for word := range strings.FieldsFuncSeq(line, isBreak) {
			if quotes := strings.Count(word, `"`) + strings.Count(word, "'"); quotes > 0 || quoted {
				quoted = quoted != (quotes%2 == 1)
			} else if rule := misreadRule(word, anchors); rule != "" {
				return number, rule
			}
		}
	}
	return 0, ""
}

// anchorsIn returns the words that follow an &.
func anchorsIn(text string) map[string]bool {
	anchors := map[string]bool{}
	_, rest, _ := strings.Cut(text, "&")
	for after := range strings.SplitSeq(rest, "&") {
		anchors[after[:strings.IndexAny(after+" ", " \t\n,[]{}")]] = true
	}
	return anchors
}

func misreadRule(word string, anchors map[string]bool) string {
	word = strings.TrimRight(word, "]}")
	bare := strings.TrimLeft(word, "[")
	if anchor, ok := strings.CutPrefix(bare, "*"); ok {
		if anchor == "" || strings.ContainsAny(anchor, ".:") || !anchors[anchor] {
			return bare
		}
	}
	if host, _, ok := strings.Cut(bare, "]:"); ok && bare != word {
		if _, err := netip.ParseAddr(host); err == nil {
			return "[" + bare
		}
	}
	return ""
}
