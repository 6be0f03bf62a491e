package config

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestConfigsAsSaved(t *testing.T) {
	const clean = "allow:\n  - a.test\n  - 203.0.113.0/24\nquiet: true\n"
	want, err := input{config: clean}.load(t)
	must(t, err)
	for name, text := range map[string]string{
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":               "\ufeff" + clean,
		"UTF-16LE":          inUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE":          inUTF16("\ufeff"+clean, binary.BigEndian),
		"no-break spaces":   strings.ReplaceAll(clean, " ", "\u00a0"),
		"tabs":              strings.ReplaceAll(clean, " ", "\t"),
		"trailing blanks":   strings.ReplaceAll(clean, "\n", "\u00a0\t\n\t\n"),
		"Latin-1 comments":  strings.ReplaceAll(clean, "\n", "\xa0# caf\xe9\n"),
		"document markers":  "---\n" + clean + "---\n",
		"commas and quotes": "allow:\n- “a.test”,\n- 203.0.113.0/24,\nquiet: 'True'",
		"Markdown fence":    "```yaml\n" + clean + "```\n",
		"JSON comments":     "// why\n{\n  // hosts: two\n  \"allow\": \"a.test, 203.0.113.0/24\", \"quiet\": true}",
		"compact JSON":      `{"allow":["a.test","203.0.113.0\/24"],"quiet":true}`,
		"JSON with tabs":    "\ufeff\t{\r\n\t\"allow\":\t[\r\n\t\t\"a.test\",\r\n\t\t\"203.0.113.0/24\",\r\n\t],\r\n\t\"quiet\":\ttrue,\r\n}\t",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := input{config: text}.load(t)
			must(t, err)
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

// savedList writes texts as a list file in any of the ways people do.
func savedList(t *rapid.T, texts []string) string {
	pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	space := func() string { return pick("space", "", " ", "\t", "\u00a0", "\u200b", "\u3000") }
	end := pick("line end", "\n", "\r\n", "\r")
	text := pick("mark", "", "\ufeff")
	for _, rule := range texts {
		quote := pick("quote", "", `"`, "'")
		text += pick("filler", "", end, "# x.test, \"é\""+end) + space() + quote + rule + quote +
			pick("comma", "", ",") + space() + pick("comment", "", "#", "# 例 y.test") + end
	}
	text = strings.TrimSuffix(text, pick("last line end", "", end))
	switch pick("encoding", "UTF-8", "UTF-16LE", "UTF-16BE") {
	case "UTF-16LE":
		return inUTF16("\ufeff"+text, binary.LittleEndian)
	case "UTF-16BE":
		return inUTF16("\ufeff"+text, binary.BigEndian)
	}
	return text
}

func TestListsAsSaved(t *testing.T) {
	anyRule := rapid.SampledFrom(words("a.test *.b.test .c.test:22 bücher.test 203.0.113.0/24 [2001:db8::1]:443 https://d.test/ localhost:5432"))
	property := func(t *rapid.T) {
		texts := rapid.SliceOfN(anyRule, 1, 6).Draw(t, "rules")
		saved := savedList(t, texts)
		got, err := ParseList("list", []byte(saved))
		if err != nil || !reflect.DeepEqual(got, rules(texts...)) {
			t.Fatalf("%q: got %v, %v; want %v", saved, got, err, texts)
		}
	}
	// A fixed seed makes a failure repeat on every machine; -rapid.seed tries others.
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		must(t, seed.Set("1"))
	}
	rapid.Check(t, property)
}

func TestLongListThroughPipe(t *testing.T) {
	const count = 100_000
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, "host-%d.example.test\n", i)
	}
	r, w, err := os.Pipe()
	must(t, err)
	defer func() { _ = r.Close() }()
	go func() {
		_, _ = w.WriteString(list.String())
		_ = w.Close()
	}()
	got, err := input{args: []string{"--allow-file", fmt.Sprint("/dev/fd/", r.Fd())}}.load(t)
	must(t, err)
	if len(got.Allow) != count {
		t.Errorf("got %d rules, want %d", len(got.Allow), count)
	}
}
