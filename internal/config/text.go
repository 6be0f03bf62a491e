package config

import (
	"bytes"
	"strings"

	"github.com/postern/postern/allowlist"
)

// ReadFile returns the bytes of a file no larger than a config may be.
func ReadFile(path string) ([]byte, error) { return readBounded(path) }

// Decode returns the text of a file in any encoding that a config may have, as
// UTF-8 with \n line ends.
func Decode(data []byte) (string, error) { return decode(data) }

// YAMLText returns decoded text without the odd spaces and Markdown fences that
// a YAML parser refuses. Line numbers stay as they are.
func YAMLText(text string) string { return asYAML(plainSpaces(text)) }

// ParseList parses the content of the list file called name.
func ParseList(name string, data []byte) ([]allowlist.Rule, error) {
	return parseList(data, source{name: name})
}

// AppendLines returns a text file's data followed by lines of ASCII, in the
// file's own encoding and line ends.
func AppendLines(data []byte, lines []string) []byte {
	if len(lines) == 0 {
		return data
	}
	order := utf16Order(data)
	encode := func(text string) []byte {
		if order == nil {
			return []byte(text)
		}
		encoded := make([]byte, 2*len(text))
		for i := range len(text) {
			order.PutUint16(encoded[2*i:], uint16(text[i]))
		}
		return encoded
	}
	text := string(data)
	if order != nil {
		text = fromUTF16(data, order)
	}

	// The end-of-file mark of DOS tools must stay last.
	var mark string
	if strings.HasSuffix(text, "\x1a") {
		mark = "\x1a"
		text, data = strings.TrimSuffix(text, mark), bytes.TrimSuffix(data, encode(mark))
	}
	end := "\n"
	if i := strings.IndexAny(text, "\r\n"); i >= 0 && text[i] == '\r' {
		if end = "\r"; strings.HasPrefix(text[i:], "\r\n") {
			end = "\r\n"
		}
	}
	added := strings.Join(lines, end) + end + mark
	if text = strings.TrimPrefix(text, "\ufeff"); text != "" && !strings.HasSuffix(text, "\n") && !strings.HasSuffix(text, "\r") {
		added = end + added
	}
	return append(bytes.Clone(data), encode(added)...)
}
