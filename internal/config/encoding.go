package config

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/textfile"
)

var errNotUTF8 = errors.New("bytes in an unknown encoding; save the file as UTF-8")

// decode returns data as UTF-8 with \n line ends and no byte order marks.
//
// Bytes of a legacy code page become utf8.RuneError, harmless in a comment and
// refused elsewhere: a guess at the code page could turn one host into another.
func decode(data []byte) (string, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return "", err
	}
	var clean strings.Builder
	clean.Grow(len(text))
	for i, r := range text {
		switch {
		case isInvisible(r):
		case isLineEnd(r):
			clean.WriteByte('\n')
		case r == utf8.RuneError && text[i] == 0xA0: // the no-break space of the Windows and ISO code pages
			clean.WriteByte(' ')
		default:
			clean.WriteRune(r)
		}
	}
	return clean.String(), nil
}

// isLineEnd agrees with YAML on what ends a line.
func isLineEnd(r rune) bool {
	return r == '\n' || r == '\r' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

// isInvisible reports the marks that joining files and pasting from a web page
// leave behind: byte order marks, zero-width spaces and direction marks.
func isInvisible(r rune) bool {
	return r == '\ufeff' || r == '\u200b' || r == '\u2060' || r == '\u200e' || r == '\u200f'
}
