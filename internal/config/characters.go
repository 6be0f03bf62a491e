package config

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// errNotUTF8 is for bytes of a legacy code page anywhere but in a comment: a
// guess at the code page could turn one host or path into another.
var errNotUTF8 = errors.New("bytes in an unknown encoding; save the file as UTF-8")

const (
	// asciiSpace is the only padding that no path is taken to start or end with.
	asciiSpace = " \t\r\n"
	// legacyNoBreakSpace is the no-break space of the Windows and ISO code pages.
	legacyNoBreakSpace = 0xA0
)

// firstRune is [utf8.DecodeRuneInString], but also knows legacyNoBreakSpace.
func firstRune(text string) (r rune, size int) {
	if text != "" && text[0] == legacyNoBreakSpace {
		return '\u00a0', 1
	}
	return utf8.DecodeRuneInString(text)
}

// withLegacySpaces turns each legacyNoBreakSpace into a space, and other bytes
// that are not UTF-8 into [utf8.RuneError]. It is not for paths.
func withLegacySpaces(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for i, r := range text {
		if text[i] == legacyNoBreakSpace {
			r = ' '
		}
		valid.WriteRune(r)
	}
	return valid.String()
}

// isLineEnd agrees with YAML on what ends a line.
func isLineEnd(r rune) bool {
	return r == '\n' || r == '\r' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

// isInvisible reports the marks that joining files and pasting from a web page
// leave behind: byte order marks, zero-width spaces, and marks of direction.
func isInvisible(r rune) bool {
	return r == '\ufeff' || r == '\u200b' || r == '\u2060' || r == '\u200e' || r == '\u200f' ||
		r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
}

// isBlank reports what shows as nothing, or as a gap.
func isBlank(r rune) bool { return unicode.IsSpace(r) || isInvisible(r) }

func isQuote(r rune) bool {
	return r == '"' || r == '\'' || r == '`' || r == '“' || r == '”' || r == '‘' || r == '’'
}

func isPadding(r rune) bool { return isBlank(r) || isQuote(r) }

// withoutInvisible is for names, which can hold no such mark.
func withoutInvisible(name string) string {
	return strings.Map(func(r rune) rune {
		if isInvisible(r) {
			return -1
		}
		return r
	}, name)
}

// find returns the first character of text that is wanted.
func find(text string, wanted func(rune) bool) (r rune, found bool) {
	i := strings.IndexFunc(text, wanted)
	if i < 0 {
		return 0, false
	}
	r, _ = utf8.DecodeRuneInString(text[i:])
	return r, true
}

// firstLine returns text up to its first line end.
func firstLine(text string) string {
	if i := strings.IndexFunc(text, isLineEnd); i >= 0 {
		return text[:i]
	}
	return text
}
