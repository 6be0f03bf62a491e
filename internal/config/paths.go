package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
)

const (
	// maxPathLength is Linux's PATH_MAX.
	maxPathLength = 4096
	// maxCommasInPath is how many neighbours in a list are tried as one path.
	maxCommasInPath = 8
)

// parseOptionalPath takes an empty path as none, so that a layer can switch it off.
func parseOptionalPath(v value) (string, error) {
	if v.text == "" {
		return "", nil
	}
	return parsePath(v)
}

func parsePaths(v value) ([]string, error) {
	path, err := parsePath(v)
	return []string{path}, err
}

// parsePath puts the home or the config's directory in front, and changes nothing else.
func parsePath(v value) (string, error) {
	switch inHome := startsAtHome(v.text); {
	case v.literal:
		return "", v.errorf("want a path, not %s; quote it if that is the file's name", v.text)
	case strings.Trim(v.text, asciiSpace) == "":
		return "", v.want("a path")
	case len(v.text) > maxPathLength || strings.ContainsRune(v.text, 0):
		return "", v.errorf("%s is no path: it has a zero byte or over %d bytes", show(v.text), maxPathLength)
	case inHome && v.source.home == "":
		return "", v.errorf("cannot expand %s: %s is not set", show(v.text), homeVariable())
	case inHome:
		return below(v.source.home, v.text[1:]), nil
	case v.source.dir == "" || filepath.IsAbs(v.text):
		return v.text, nil
	}
	return below(v.source.dir, v.text), nil
}

func startsAtHome(path string) bool {
	return path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")
}

// below joins without cleaning "..", which after a symbolic link leads elsewhere
// than its text suggests.
func below(dir, name string) string {
	if !strings.Contains(dir, "..") && !strings.Contains(name, "..") {
		return filepath.Join(dir, name)
	}
	return strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(name, "/")
}

// exists gives a path that cannot be looked at the benefit of the doubt.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ENAMETOOLONG)
}

// namesFile reports whether v, as a path, is known to name something.
func namesFile(v value) bool {
	path, err := parsePath(v)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return err == nil
}

// parseDeniedPaths is parsePaths for a deny. A denied path need not exist, so a
// slip in it would protect nothing and nobody would notice. A path that exists
// is always taken as written; a missing one is refused if it looks like a slip.
func parseDeniedPaths(v value) ([]string, error) {
	path, err := parsePath(v)
	if err != nil || exists(path) {
		return []string{path}, err
	}
	if slip := findSlip(v, path); slip != "" {
		return nil, v.errorf("%s does not exist, and %s", show(v.text), slip)
	}
	return []string{path}, nil
}

// findSlip says what is wrong with a missing path and how to mend it, or returns "".
func findSlip(v value, path string) string {
	const ifMeant = "; remove it, or create the path first if that is its name"
	text := missingPart(v)
	if r, found := find(text, func(r rune) bool { return isInvisible(r) || unicode.IsControl(r) && r != '\n' }); found {
		return "holds the invisible character " + codePoint(r) + ifMeant
	}
	if trimmed := strings.TrimFunc(text, unicode.IsSpace); trimmed != text {
		r, _ := find(strings.Replace(text, trimmed, "", 1), unicode.IsSpace)
		return "starts or ends with the space " + codePoint(r) + ifMeant
	}
	switch {
	case holdsSecondPath(text):
		return "looks like several paths, or a path and a comment; give each path as an entry of its own"
	case v.text[0] == '$' || strings.Contains(text, "${") || v.text[0] == '~' && !startsAtHome(v.text):
		return "only ~/ is expanded; write the path out"
	case isQuote([]rune(v.text)[0]) && strings.ContainsFunc(v.text[1:], isQuote):
		return "is inside quotes that are part of it; remove them"
	}

	// What follows is common in real names, so it counts only if a file is missed by it.
	if matches, _ := filepath.Glob(path); len(matches) > 0 {
		return "patterns are not expanded; name the directory, or each file"
	}
	for _, reading := range otherReadings(v) {
		if reading == v.text || !namesFile(v.reading(reading)) {
			continue
		}
		if r, found := find(v.text, func(r rune) bool { return asTyped(r) != r }); found {
			return "has the character " + codePoint(r) + "; did you mean " + show(reading) + "?"
		}
		return show(reading) + " does; a path is taken as written, so give just that"
	}
	return ""
}

// reading returns v as if it had said text.
func (v value) reading(text string) value {
	v.text = text
	return v
}

// missingPart returns a path without the directories at its start that exist, whose
// names are right however odd they are.
func missingPart(v value) string {
	start := 0
	for i := 1; i < len(v.text); i++ {
		if v.text[i] != '/' {
			continue
		}
		if !namesFile(v.reading(v.text[:i])) {
			break
		}
		start = i
	}
	return v.text[start:]
}

// asTyped undoes what word processors and web pages do to spaces, dashes and apostrophes.
func asTyped(r rune) rune {
	switch {
	case unicode.IsSpace(r):
		return ' '
	case unicode.Is(unicode.Pd, r):
		return '-'
	case r == '‘' || r == '’':
		return '\''
	}
	return r
}

// holdsSecondPath reports a line end, or the start of a path after a separator.
func holdsSecondPath(text string) bool {
	for i := 1; i < len(text); i++ {
		startsPath := text[i] == '/' || strings.HasPrefix(text[i:], "~/") || strings.HasPrefix(text[i:], "./")
		if startsPath && strings.IndexByte(" ,;:\"", text[i-1]) >= 0 && !isDrive(text[:i]) {
			return true
		}
	}
	return strings.Contains(text, "\n")
}

func isDrive(text string) bool { return filepath.VolumeName(text) == text }

// otherReadings returns what a path may have been meant as.
func otherReadings(v value) []string {
	readings := []string{strings.Map(asTyped, v.text)}
	// YAML joins a list's entry that is indented too far to the one before it. Names
	// such as "Work - Copy" look the same, so both halves must exist.
	if first, second, ok := strings.Cut(v.text, " - "); ok && namesFile(v.reading(second)) {
		readings = append(readings, first)
	}
	// Parts are tried only from the start: a later one, such as "src", may exist by chance.
	if parts := items(strings.ReplaceAll(v.text, ";", ",")); len(parts) > 0 {
		readings = append(readings, parts[0])
	}
	return readings
}

// splitPaths takes a variable's paths apart at commas and line ends. It drops
// lines of comment, and the spaces and the pair of quotes around a path.
// A variable that names a file as it stands is left whole.
func splitPaths(v value) ([]value, error) {
	if namesFile(v) {
		return []value{v}, nil
	}
	if trimmed := strings.Trim(v.text, asciiSpace); unquote(trimmed) != trimmed {
		v.text = unquote(trimmed)
	}
	var paths []value
	for line := range strings.Lines(v.text) {
		whole := v
		whole.text = strings.Trim(line, asciiSpace)
		if strings.HasPrefix(whole.text, "#") && !namesFile(whole) {
			continue
		}
		pieces := strings.Split(strings.TrimRight(line, "\r\n"), ",")
		for i, piece := range pieces {
			path := v
			path.text = unquote(strings.Trim(piece, asciiSpace))
			if path.text == "" {
				continue
			}
			if name := findSplitPath(path, pieces[i:]); name != "" {
				return nil, v.errorf("%s exists, but a variable is split at commas and trimmed; give it in a flag, a config or %s", show(name), policyVariable)
			}
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// findSplitPath returns a file's name that starts with pieces[0], as it was
// written, and of which first is only a part; or "".
func findSplitPath(first value, pieces []string) string {
	whole := first
	for n := 1; n <= min(len(pieces), maxCommasInPath); n++ {
		joined := strings.TrimLeft(strings.Join(pieces[:n], ","), asciiSpace)
		for _, text := range []string{joined, unquote(strings.TrimRight(joined, asciiSpace))} {
			if whole.text = text; text != first.text && namesFile(whole) {
				return text
			}
		}
	}
	return ""
}

// findCutPath returns the name of a file that text starts with, and that is
// longer than the length at which YAML ended it; or "". YAML ends an unquoted
// path at " #" and, within brackets, at a comma or a bracket.
func findCutPath(at value, text string, length int) string {
	line, _, _ := strings.Cut(text[:min(len(text), maxPathLength)], "\n")
	for end, tries := length+1, 0; end <= len(line) && tries < maxCommasInPath; end++ {
		if end < len(line) && !strings.ContainsRune(",]}#", rune(line[end])) {
			continue
		}
		tries++
		at.text = strings.TrimRight(line[:end], " \t")
		if len(at.text) > length && namesFile(at) {
			return at.text
		}
	}
	return ""
}

// unquote removes a pair of quotes around text that holds no other such quote.
func unquote(text string) string {
	for _, quote := range []string{`"`, "'"} {
		if len(text) > 1 && text[:1] == quote && strings.Index(text[1:], quote) == len(text)-2 {
			return text[1 : len(text)-1]
		}
	}
	return text
}
