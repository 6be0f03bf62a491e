package config

import (
	"hash/maphash"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/policy/ruletext"
	"github.com/postern/postern/internal/textfile"
)

// A ruleSet gathers the allow or the deny rules of all layers.
type ruleSet struct {
	rules []allowlist.Rule
	// seen leads from a hash of a rule's text to its place in rules. It is far
	// smaller than a set of the texts, and a collision only keeps a repeat.
	seen map[uint32]int32
	seed maphash.Seed
	used *ruleUsage // shared by the two sets
}

// ruleUsage is what counts towards MaxRules and maxRulesText.
type ruleUsage struct{ rules, text int }

// ParseList parses the content of the list file called name.
func ParseList(name string, data []byte) ([]allowlist.Rule, error) {
	set := ruleSet{used: new(ruleUsage)}
	if err := set.addList(data, source{name: name}); err != nil {
		return nil, err
	}
	return set.rules, nil
}

// addValue adds a flag, a variable or an entry of a config document.
func (s *ruleSet) addValue(v value) error {
	found := false
	for line := range strings.FieldsFuncSeq(v.text, isLineEnd) {
		added, err := s.addLine(cutComment(line), v)
		if err != nil {
			return err
		}
		found = found || added
	}
	// An empty rule is usually an unset shell variable, which in a deny would
	// leave open what the user meant to close.
	commentedOut := v.key != "" && strings.Contains(v.text, "#")
	if !found && !commentedOut {
		return v.errorf("empty rule %s", show(v.text))
	}
	return nil
}

// addFile adds the list file that named names.
func (s *ruleSet) addFile(named value, timeout time.Duration) error {
	data, file, err := readFile(named, timeout)
	if err != nil {
		return err
	}
	return s.addList(data, file)
}

func (s *ruleSet) addList(data []byte, file source) error {
	SpareMemory(len(data))
	v := value{source: &file}
	text, err := textfile.Decode(data)
	if err != nil {
		return v.errorf("%w", err)
	}
	for v.text = range strings.Lines(text) {
		v.line++
		for line := range strings.FieldsFuncSeq(v.text, isLineEnd) {
			uncommented, _, _ := strings.Cut(line, "#")
			if _, err := s.addLine(withLegacySpaces(uncommented), v); err != nil {
				return err
			}
		}
	}
	return nil
}

// addLine adds the rules between the commas of a line of v, and reports whether it has any.
func (s *ruleSet) addLine(line string, v value) (found bool, err error) {
	previous := ""
	inQuotes := false
	for piece := range strings.SplitSeq(line, ",") {
		text := strings.TrimLeftFunc(piece, isPadding)
		inQuotes = inQuotes || strings.ContainsFunc(piece[:len(piece)-len(text)], isQuote)
		if len(text) > maxRuleText && len(strings.TrimRightFunc(text, isPadding)) > maxRuleText {
			return false, v.errorf("%s is too long for a rule", show(text))
		}
		if text, err = ruleText(text, inQuotes, v); err != nil {
			return false, err
		}
		if text != "" {
			if err := checkComma(previous, piece, text, v); err != nil {
				return false, err
			}
			if err := s.add(text, v); err != nil {
				return false, err
			}
			found = true
		}
		if last, _ := utf8.DecodeLastRuneInString(strings.TrimRightFunc(piece, isBlank)); isQuote(last) {
			inQuotes = false
		}
		previous = piece
	}
	return found, nil
}

// ruleText drops what follows a rule, and the marks that no host can hold. A path
// can hold both marks and quotes, so there they are never dropped.
func ruleText(text string, inQuotes bool, v value) (string, error) {
	if !hasPath(text) {
		return withoutInvisible(strings.TrimRightFunc(text, isPadding)), nil
	}
	text = strings.TrimRightFunc(text, unicode.IsSpace)
	if r, _ := utf8.DecodeLastRuneInString(text); isQuote(r) && inQuotes {
		text = strings.TrimRightFunc(strings.TrimSuffix(text, string(r)), unicode.IsSpace)
	}
	host, path := ruletext.CutPath(text)
	r, doubtful := find(path, isInvisible)
	if last, _ := utf8.DecodeLastRuneInString(path); isQuote(last) {
		r = last
		doubtful = true
	}
	if doubtful {
		return "", v.errorf("the path of %s has the character %U; remove it, or write %s if it belongs there", show(text), r, url.QueryEscape(string(r)))
	}
	return withoutInvisible(host) + path, nil
}

// hasPath tells a request rule's path from a final slash and a prefix length.
func hasPath(text string) bool {
	if !strings.Contains(text, "/") {
		return false
	}
	host, path := ruletext.CutPath(text)
	if path = strings.TrimRightFunc(path, isPadding); len(path) <= 1 {
		return false
	}
	isAddress := strings.Count(host, ":") > 2 || strings.Contains(host, "::") || strings.Trim(strings.TrimPrefix(host, "udp://"), "0123456789.") == ""
	return !isAddress || strings.Trim(path[1:], "0123456789:-*]") != ""
}

// checkComma refuses the pieces of a rule that a comma has cut in two. Each would
// be a valid rule, and together they would mean something else.
func checkComma(previous, piece, text string, v value) error {
	if slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, text[strings.LastIndexByte(text, '|')+1:]) {
		return v.errorf("%s is a method without a host; join methods with |, as in GET|HEAD example.com", show(text))
	}
	if !hasPath(previous) {
		return nil
	}
	last, _ := utf8.DecodeLastRuneInString(previous)
	first, _ := utf8.DecodeRuneInString(piece)
	if isPadding(last) || isPadding(first) {
		return nil
	}
	if host, _ := ruletext.CutPath(text); !strings.ContainsAny(host, ".: ") && host != "localhost" {
		return v.errorf("a comma in %s may be part of a path; write %%2C if it is, and a space after it if not", show(v.text))
	}
	return nil
}

// add parses one rule.
func (s *ruleSet) add(text string, v value) error {
	if s.repeats(text) {
		return nil
	}
	if strings.ContainsRune(text, utf8.RuneError) {
		return v.errorf("%w", errNotUTF8)
	}
	// The copy lets go of the file's text, which may be mostly comments.
	rule, err := allowlist.ParseRule(strings.Clone(text))
	switch {
	case err != nil && mayHoldPassword(v.text):
		return v.errorf("bad rule %s", show(v.text))
	case err != nil:
		return v.errorf("%w", err)
	}
	s.used.rules++
	s.used.text += len(text)
	if s.used.rules > MaxRules || s.used.text > maxRulesText {
		return v.errorf("%w", ErrTooManyRules)
	}
	s.keep(rule)
	SpareMemory(s.used.text)
	return nil
}

func (s *ruleSet) keep(rule allowlist.Rule) {
	if len(s.rules) == maxRepeating {
		s.seen = map[uint32]int32{}
		s.seed = maphash.MakeSeed()
	}
	if s.seen != nil {
		s.seen[s.hash(rule.String())] = int32(len(s.rules))
	}
	s.rules = append(s.rules, rule)
}

func (s *ruleSet) repeats(text string) bool {
	if s.seen == nil {
		return false
	}
	place, found := s.seen[s.hash(text)]
	return found && s.rules[place].String() == text
}

func (s *ruleSet) hash(text string) uint32 { return uint32(maphash.String(s.seed, text)) }
