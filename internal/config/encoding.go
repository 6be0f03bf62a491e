package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	errNotText = errors.New("not UTF-8 or UTF-16 text")
	errNotUTF8 = errors.New("bytes in an unknown encoding; save the file as UTF-8")
)

// decode returns data as UTF-8 with \n line ends and no byte order marks.
//
// Bytes of a legacy code page become utf8.RuneError, harmless in a comment and
// refused elsewhere: a guess at the code page could turn one host into another.
func decode(data []byte) (string, error) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return "", errNotText
		}
		text = fromUTF16(data, order)
	}
	if strings.Contains(text, "\x00") {
		return "", errNotText
	}
	text = strings.TrimSuffix(text, "\x1a") // the end-of-file mark of DOS tools
	text = strings.ReplaceAll(text, "\r\n", "\n")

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

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// utf16Order returns the byte order of UTF-16 data, and nil for other data.
// Without a mark, the zero halves of ASCII characters give it away.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		return binary.BigEndian
	}
	var ascii [2]int
	for i := 0; i+1 < len(data); i += 2 {
		for half := range ascii {
			if b := data[i+half]; data[i+1-half] == 0 && b >= '\t' && b < utf8.RuneSelf {
				ascii[half]++
			}
		}
	}
	switch {
	case max(ascii[0], ascii[1])*16 <= len(data): // too few: at most a stray zero byte
		return nil
	case ascii[0] > ascii[1]:
		return binary.LittleEndian
	}
	return binary.BigEndian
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
