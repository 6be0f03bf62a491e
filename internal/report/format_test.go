package report

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/html"
)

func written(t *testing.T, r *Report, format Format) string {
	t.Helper()
	var out strings.Builder
	if err := r.Write(&out, format); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

var (
	runnerCommand = regexp.MustCompile(`(?m)^\s*::|##(vso)?\[`)
	codeSpans     = regexp.MustCompile("`[^`|\n]+`")
	markup        = regexp.MustCompile("[`<\\[\\]@&\\\\_~$]|://|www\\.|#[0-9]")
)

// checkInert fails if anything in r is more than text in any format.
func checkInert(t *testing.T, r *Report) {
	t.Helper()
	for _, format := range []Format{Text, Markdown, HTML, JSON} {
		out := written(t, r, format)
		if !utf8.ValidString(out) || runnerCommand.MatchString(out) ||
			strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s is not safe to print: %q", format, out)
		}
	}
	if out := written(t, r, JSON); !json.Valid([]byte(out)) {
		t.Errorf("bad JSON: %s", out)
	}
	for line := range strings.Lines(written(t, r, Markdown)) {
		if !strings.HasPrefix(line, "```") && markup.MatchString(codeSpans.ReplaceAllString(line, "")) {
			t.Errorf("markup outside a code span: %s", line)
		}
	}
	page, err := html.Parse(strings.NewReader(written(t, r, HTML)))
	if err != nil {
		t.Fatal(err)
	}
	tags := strings.Fields("html head meta title style body header main section h1 h2 p b i dl dt dd div span table thead tbody tr th td code small")
	attributes := strings.Fields("lang charset http-equiv name content class scope data-label style role aria-label title")
	for node := range page.Descendants() {
		if node.Type == html.ElementNode && !slices.Contains(tags, node.Data) {
			t.Errorf("the page has a <%s>", node.Data)
		}
		for _, a := range node.Attr {
			if !slices.Contains(attributes, a.Key) {
				t.Errorf("the page has the attribute %s", a.Key)
			}
		}
	}
}

func TestNamesStayText(t *testing.T) {
	r := reportOf(t, sample(t, "hostile"))
	checkInert(t, r)
	for format, want := range map[Format]string{
		Text: `g\u0456thub.test`, Markdown: "| `www.link.test` |", HTML: "&lt;img src=x onerror=alert(1)&gt;", JSON: `\\x1b[2J`,
	} {
		if out := written(t, r, format); !strings.Contains(out, want) || strings.Contains(out, "a.test; reboot") {
			t.Errorf("%s: want %s and no forged rule in:\n%s", format, want, out)
		}
	}
}

func TestJSONHasTheWholeReport(t *testing.T) {
	for _, log := range []string{"", sample(t, "build"), sample(t, "hostile")} {
		want := reportOf(t, log)
		got := &Report{overflowed: want.overflowed}
		if err := json.Unmarshal([]byte(written(t, want, JSON)), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %+v, want %+v", err, got, want)
		}
	}
}

func TestOnlyRulesAreSuggested(t *testing.T) {
	for needs, want := range map[string]string{
		"GET a.test/x":          "--allow 'GET a.test/x'",
		"GET a.test/**":         "",
		"GET a.test":            "",
		"GET .a.test/x":         "",
		"GET  .a.test/x":        "",
		"GET https://.a.test/x": "",
		"site.test":             "--allow site.test",
		"udp://203.0.113.5:123": "--allow udp://203.0.113.5:123",
		"[2001:db8::1]:22":      "--allow '[2001:db8::1]:22'",
		"site.test --audit":     "",
		"site.test,other.test":  "",
		"site.test\n":           "",
		"$(reboot).test":        "",
		"site\u00ad.test":       "",
		"*":                     "",
		".test":                 "",
		"0.0.0.0/0":             "",
	} {
		if got := (Refusal{Needs: validNeeds(needs)}).remedy().literal; got != want {
			t.Errorf("%q: got %q, want %q", needs, got, want)
		}
	}
}

func TestUnits(t *testing.T) {
	got := []string{number(999), number(1234567), size(1023), size(1<<20 - 1), size(1<<63 - 1), span(999), span(90_000)}
	if want := []string{"999", "1,234,567", "1023 B", "1.0 MiB", "8.0 EiB", "999 ms", "1.5 min"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
