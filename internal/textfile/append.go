package textfile

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// AppendLines returns a text file's data followed by lines of ASCII, in the
// file's own encoding and line ends.
func AppendLines(data []byte, lines []string) []byte {
	if len(lines) == 0 {
		return data
	}
	// Neither memory nor ASCII can fail to be read or encoded.
	decoded, _ := io.ReadAll(NewReader(bytes.NewReader(data)))
	encode := func(text string) []byte {
		encoded, _ := markedEncoding(data).NewEncoder().Bytes([]byte(text))
		return encoded
	}

	text, endsInMark := strings.CutSuffix(string(decoded), dosEnd)
	end := lineEnd(text)
	added := strings.Join(lines, end) + end
	if text != "" && !strings.HasSuffix(text, "\n") && !strings.HasSuffix(text, "\r") {
		added = end + added
	}
	if endsInMark { // which must stay last
		return slices.Concat(bytes.TrimSuffix(data, encode(dosEnd)), encode(added+dosEnd))
	}
	return slices.Concat(data, encode(added))
}

// markedEncoding returns the encoding that data's byte order mark names.
func markedEncoding(data []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}

// lineEnd returns what ends the first line of text.
func lineEnd(text string) string {
	switch i := strings.IndexAny(text, "\r\n"); {
	case i < 0 || text[i] == '\n':
		return "\n"
	case strings.HasPrefix(text[i:], "\r\n"):
		return "\r\n"
	}
	return "\r"
}
