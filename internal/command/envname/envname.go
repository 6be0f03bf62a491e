// Package envname compares the names of environment variables as the system
// does: on Windows, Path and PATH are one variable.
package envname

import (
	"runtime"
	"strings"
)

// Fold returns the spelling that all names of one variable share.
func Fold(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

// Value returns the value of entry, which is NAME=value, if it sets the variable name.
func Value(entry, name string) (value string, ok bool) {
	entryName, value, ok := strings.Cut(entry, "=")
	if !ok || Fold(entryName) != Fold(name) {
		return "", false
	}
	return value, true
}
