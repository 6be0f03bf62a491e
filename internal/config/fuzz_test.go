package config

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

// The document's errors name their place in one line, and its encoding does not matter.
func FuzzDocument(f *testing.F) {
	for _, seed := range []string{
		"allow: [a.test, '*.b.test:22']\ndeny:\n- c.test\nmode: netns\n", `{"allow": ["a.test\/x"], "quiet": true}`,
		"allow: &a [a.test]\ndeny: *a\n", "allow: &a [*a]", "allow:\n- *.a.test\n- [2001:db8::1]:443", "```yaml\nalow: x\n```",
		"upstream: http://u:p@p.test\nupstream_timeout: 5s\nsynthetic_range: 198.18.0.0/15\n---\na: 1", "? [a]\n: !!binary x",
	} {
		f.Add([]byte(seed))
	}
	load := func(data []byte) (*Config, error) {
		l, err := documentLayer(data, source{name: "c.yaml"})
		if err != nil {
			return nil, err
		}
		for key := range l {
			if strings.HasSuffix(key, "_file") {
				delete(l, key) // it would be read
			}
		}
		return resolve(defaultLayer(), l)
	}
	summary := func(c *Config, err error) string {
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(c.Allow, c.Deny, c.Upstream)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := load(data)
		if err != nil && (!strings.HasPrefix(err.Error(), "c.yaml") || strings.ContainsAny(err.Error(), "\x1b\r")) {
			t.Fatalf("error %q", err)
		}
		if !utf8.Valid(data) || strings.ContainsAny(string(data), "\x00\ufeff") {
			return
		}
		wide, _ := binary.Append([]byte{0xFF, 0xFE}, binary.LittleEndian, utf16.Encode([]rune(string(data))))
		if got, want := summary(load(wide)), summary(c, err); got != want {
			t.Fatalf("in UTF-16 %s, in UTF-8 %s", got, want)
		}
	})
}

// A list that is written out again holds the same rules.
func FuzzList(f *testing.F) {
	f.Add([]byte("a.test # b\r\n'*.c.test', GET d.test/x\n"))
	f.Add([]byte("\xff\xfea\x00.\x00b\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := ParseList("list", data)
		if err != nil {
			return
		}
		var text strings.Builder
		for _, rule := range parsed {
			fmt.Fprintln(&text, rule)
		}
		if again, err := ParseList("list", []byte(text.String())); err != nil || fmt.Sprint(again) != fmt.Sprint(parsed) {
			t.Fatalf("%q is read again as %q, %v", parsed, again, err)
		}
	})
}
