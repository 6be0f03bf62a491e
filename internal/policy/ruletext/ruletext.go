// Package ruletext finds the parts of "[METHOD ][SCHEME://]HOST[/PATH]", the
// form that rules and the requests of postern check share. It checks nothing.
package ruletext

import "strings"

// CutPath cuts text at the slash that follows its host. A scheme stays with the host.
func CutPath(text string) (host, path string) {
	start := 0
	if i := strings.Index(text, "://"); i >= 0 {
		start = i + len("://")
	}
	if i := strings.IndexByte(text[start:], '/'); i >= 0 {
		return text[:start+i], text[start+i:]
	}
	return text, ""
}

// WithoutScheme returns what follows "://", or all of text if it has none.
func WithoutScheme(text string) string {
	if _, rest, ok := strings.Cut(text, "://"); ok {
		return rest
	}
	return text
}

// IsMethod reports whether word is in capitals, as an HTTP method is.
func IsMethod(word string) bool {
	return word != "" && strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}
