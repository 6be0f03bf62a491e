package config

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// A layout rewrites what lies between the values of a YAML text into what the
// parser takes: tabs and no-break spaces become spaces, and invisible marks,
// Markdown fences and comments go. It follows YAML's tokens just far enough to
// know where each value starts and ends, and copies the values as they are.
// Line numbers stay the same.
//
// It also counts the nodes that the parser would build, before they cost memory.
type layout struct {
	rest     string // not yet read
	out      strings.Builder
	at       value // the current line, and the setting that it belongs to
	settings map[string]shape
	// keepComments is for a caller that reads them. They cost the parser memory.
	keepComments bool

	brackets    []byte // the flow collections that are open
	indent      int    // of the current line
	lineIsEmpty bool   // so far it holds only indentation
	afterKey    bool   // the last token was a key and its colon
	nodes       int
}

// YAMLText returns decoded text without the odd indentation, Markdown fences and
// // comments that a YAML parser refuses. Line numbers stay as they are, and so
// do # comments. It is for documents other than configs.
func YAMLText(text string) string {
	l := newLayout(text, &source{})
	l.settings = nil
	l.keepComments = true
	if l.run() != nil {
		return text
	}
	return l.out.String()
}

func newLayout(text string, from *source) *layout {
	l := &layout{rest: text, at: value{source: from, line: 1}, settings: map[string]shape{}, lineIsEmpty: true}
	for _, s := range settings() {
		l.settings[s.key] = s.shape
	}
	l.out.Grow(len(text))
	return l
}

func (l *layout) run() error {
	for l.rest != "" {
		if err := l.step(); err != nil {
			return err
		}
		switch {
		case len(l.brackets) > maxDepth:
			return l.at.errorf("%w", errTooDeep)
		case l.nodes > MaxValues:
			return l.at.errorf("%w", errTooManyValues)
		}
	}
	return nil
}

// step consumes one blank, comment or token.
func (l *layout) step() error {
	r, size := firstRune(l.rest)
	switch {
	case isLineEnd(r):
		l.replace(size, "\n")
		l.at.line++
		l.indent = 0
		l.lineIsEmpty = true
	case isInvisible(r):
		l.replace(size, "")
	case unicode.IsSpace(r):
		l.replace(size, " ")
		if l.lineIsEmpty {
			l.indent++
		}
	case r == '#' && l.keepComments:
		l.keep(len(firstLine(l.rest)))
	case r == '#' || l.lineIsEmpty && strings.HasPrefix(l.rest, "```"):
		l.replace(len(firstLine(l.rest)), "")
	case l.lineIsEmpty && strings.HasPrefix(l.rest, "//"):
		return l.slashes()
	default:
		return l.token()
	}
	return nil
}

// slashes decides whether a line that starts with // is a comment or a path.
func (l *layout) slashes() error {
	switch pathMayFollow := l.inPaths() && (l.innermost() == '[' || l.afterKey); {
	case !pathMayFollow || blankAt(l.rest, len("//")):
		l.replace(len(firstLine(l.rest)), "")
		return nil
	case l.innermost() == '[' && l.shape() == deniedPaths:
		return l.token() // if it was a comment after all, denying it is harmless
	}
	return l.at.errorf("a line that starts with // may be a comment or a path; start a comment with #, or put the path in quotes")
}

func (l *layout) token() error {
	l.lineIsEmpty = false
	l.afterKey = false
	switch c := l.rest[0]; {
	case c == '"' || c == '\'':
		return l.quoted()
	case (c == '|' || c == '>') && l.innermost() == 0:
		return l.block()
	case c == '&' || c == '!': // an anchor or a tag
		end := strings.IndexFunc(l.rest, func(r rune) bool { return isBlank(r) || strings.ContainsRune(",[]{}", r) })
		if end < 0 {
			end = len(l.rest)
		}
		l.keep(end)
		l.nodes++
		return nil
	case c == '[' || c == '{':
		l.brackets = append(l.brackets, c)
		l.nodes += 2
	case c == ']' || c == '}':
		l.brackets = l.brackets[:max(len(l.brackets)-1, 0)]
	case c == ',' && l.innermost() == '[', c == '-' && blankAt(l.rest, 1):
		l.nodes++
	case c == ',', (c == ':' || c == '?') && (blankAt(l.rest, 1) || l.innermost() != 0):
		l.nodes += 2 // a key and its value
		l.afterKey = c == ':'
	default:
		return l.plain()
	}
	l.keep(1)
	return nil
}

// quoted copies a scalar in quotes, which may span lines.
func (l *layout) quoted() error {
	raw := l.rest[:quotedLength(l.rest)]
	l.rest = l.rest[len(raw):]
	if strings.HasPrefix(strings.TrimLeftFunc(l.rest, isBlank), ":") {
		l.at.key = settingName(strings.Trim(raw, `"'`), l.settings)
	}
	if err := l.checkFolding(raw); err != nil {
		return err
	}
	if raw[0] == '"' {
		raw = escapeForYAML(raw)
	} else if err := l.checkLineEnds(raw); err != nil {
		return err
	}
	l.write(raw)
	l.at.line += strings.Count(raw, "\n")
	return nil
}

// quotedLength returns the length of the string in quotes that text starts with.
// Two single quotes in a row are taken for the end of one and the start of another.
func quotedLength(text string) int {
	for i := 1; i < len(text); i++ {
		if text[i] == text[0] {
			return i + 1
		}
		if text[i] == '\\' && text[0] == '"' {
			i++
		}
	}
	return len(text)
}

// escapeForYAML respells, inside double quotes, what JSON allows there and the
// YAML parser would refuse or fold.
func escapeForYAML(raw string) string {
	if !strings.ContainsAny(raw, "\\\u0085\u2028\u2029\ufeff") {
		return raw
	}
	return yamlEscapes.Replace(raw)
}

var yamlEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`, "\u0085", `\u0085`, "\u2028", `\u2028`, "\u2029", `\u2029`, "\ufeff", `\ufeff`)

// block copies a scalar that starts with | or >: the lines that are indented
// more than the one that announces it.
func (l *layout) block() error {
	header := firstLine(l.rest)
	folds := header[0] == '>'
	l.replace(len(header), strings.TrimFunc(cutComment(withLegacySpaces(header)), isBlank))
	body := l.rest
	lines := 0
	for ; strings.HasPrefix(l.rest, "\n"); lines++ {
		line, _, _ := strings.Cut(l.rest[1:], "\n")
		indent, content := cutIndent(line)
		if content != "" && indent <= l.indent {
			break
		}
		if content == "" || !l.inPaths() && strings.HasPrefix(content, "//") {
			l.replace(1+len(line), "\n")
			continue
		}
		l.replace(1+len(line), "\n"+strings.Repeat(" ", indent))
		l.write(content)
	}
	body = body[:len(body)-len(l.rest)]
	if folds {
		if err := l.checkFolding(body); err != nil {
			return err
		}
	}
	err := l.checkLineEnds(body)
	l.at.line += lines
	return err
}

func cutIndent(line string) (indent int, content string) {
	for {
		r, size := firstRune(line)
		if !isBlank(r) {
			return indent, line
		}
		if !isInvisible(r) {
			indent++
		}
		line = line[size:]
	}
}

// plain copies a key or a value that has no quotes, up to the end of its line.
func (l *layout) plain() error {
	end := l.plainLength()
	raw := strings.TrimRight(l.rest[:end], " \t")
	name := settingName(raw, l.settings)
	switch {
	case name != "" && strings.HasPrefix(l.rest[end:], ":"):
		l.at.key = name
		l.replace(end, name)
	case l.inPaths():
		if err := l.checkPlainPath(raw); err != nil {
			return err
		}
		l.keep(len(raw))
	default:
		trimmed := strings.TrimRightFunc(withLegacySpaces(raw), isBlank)
		if r, _ := utf8.DecodeLastRuneInString(strings.TrimRightFunc(raw, unicode.IsSpace)); isInvisible(r) && hasPath(trimmed) {
			trimmed = raw // the mark may belong to a rule's path, which is judged later
		}
		l.replace(len(raw), trimmed)
	}
	return nil
}

// plainLength returns where the unquoted scalar ends. An odd space counts as a
// space, except in a path.
func (l *layout) plainLength() int {
	inPaths := l.inPaths()
	previous := 'x'
	for i := 0; i < len(l.rest); {
		r, size := firstRune(l.rest[i:])
		switch {
		case i == 0:
		case r == '\n', isLineEnd(r) && !inPaths:
			return i
		case r == '#' && (previous == ' ' || previous == '\t' || unicode.IsSpace(previous) && !inPaths):
			return i
		case l.innermost() != 0 && strings.ContainsRune(",[]{}", r):
			return i
		case r == ':' && blankAt(l.rest, i+1):
			if !inPaths || i+1 == len(l.rest) || l.rest[i+1] <= ' ' || settingName(l.rest[:i], l.settings) != "" {
				return i
			}
		}
		previous = r
		i += size
	}
	return len(l.rest)
}

// checkPlainPath refuses an unquoted path whose end is in doubt.
func (l *layout) checkPlainPath(raw string) error {
	uncommented := cutComment(raw)
	if r, _ := utf8.DecodeLastRuneInString(uncommented); isBlank(r) {
		return l.at.errorf("the character %U may be layout or part of the path; remove it, or put the path in double quotes", r)
	}
	if l.shape() == deniedPaths {
		if whole := findCutPath(l.at, l.rest, len(raw)); whole != "" {
			return l.at.errorf("YAML cuts %s short; put it in quotes", show(whole))
		}
	}
	return l.checkLineEnds(raw)
}

// checkLineEnds refuses the characters of a path that YAML takes for line ends.
func (l *layout) checkLineEnds(raw string) error {
	if r, found := find(raw, func(r rune) bool { return r != '\n' && isLineEnd(r) }); found && l.inPaths() {
		return l.at.errorf("YAML takes the character %U for a line end; remove it, or put the path in double quotes", r)
	}
	return nil
}

// checkFolding refuses a comment that would swallow the rules after it, once
// YAML has joined the lines.
func (l *layout) checkFolding(raw string) error {
	if l.at.key == "" || l.inPaths() {
		return nil
	}
	at := l.at
	for line := range strings.Lines(strings.TrimRightFunc(raw, isPadding)) {
		if strings.HasSuffix(line, "\n") && cutComment(line) != line {
			return at.errorf("YAML joins these lines, so this comment would hide the next; start the text with | on the line of its key")
		}
		at.line++
	}
	return nil
}

// settingName returns the setting that a key names, or "".
func settingName(key string, known map[string]shape) string {
	if len(key) > maxShown {
		return ""
	}
	name := withoutInvisible(strings.TrimFunc(withLegacySpaces(key), isBlank))
	if _, ok := known[name]; !ok {
		return ""
	}
	return name
}

func (l *layout) shape() shape  { return l.settings[l.at.key] }
func (l *layout) inPaths() bool { return l.shape().holdsPaths() }

// innermost returns the bracket that opened the current flow collection, or 0.
func (l *layout) innermost() byte {
	if len(l.brackets) == 0 {
		return 0
	}
	return l.brackets[len(l.brackets)-1]
}

// blankAt reports whether text has a blank, or its end, at offset i.
func blankAt(text string, i int) bool {
	r, size := firstRune(text[i:])
	return size == 0 || isBlank(r)
}

func (l *layout) replace(n int, with string) {
	l.out.WriteString(with)
	l.rest = l.rest[n:]
}

func (l *layout) keep(n int) {
	l.write(l.rest[:n])
	l.rest = l.rest[n:]
}

// write marks bytes that are not UTF-8, so that the setting that has them is refused.
func (l *layout) write(text string) {
	if !l.inPaths() {
		text = withLegacySpaces(text)
	}
	l.out.WriteString(strings.ToValidUTF8(text, string(utf8.RuneError)))
}
