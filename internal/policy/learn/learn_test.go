package learn

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/event"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// audit is the decision on an unlisted destination.
func audit(host string, port uint16) event.Decision {
	dest, _ := allowlist.NewDest(host, port)
	return event.Decision{Verdict: event.Audit, Host: host, Port: port, Needs: allowlist.New(allowlist.Options{}).Decide(dest).Needs}
}

func lessonOf(events ...event.Event) Lesson {
	var r Recorder
	for _, e := range events {
		r.Take(event.Record{Event: e})
	}
	return r.Lesson()
}

func visits(hosts string) Lesson {
	var events []event.Event
	for host := range strings.FieldsSeq(hosts) {
		events = append(events, audit(host, 443))
	}
	return lessonOf(events...)
}

func TestLesson(t *testing.T) {
	lesson := lessonOf(
		event.Start{}, event.Close{Host: "closed.test"}, event.Decision{Verdict: event.Allow, Host: "listed.test", Port: 443},
		audit("b.test", 0), audit("b.test", 22), audit("a.test", 0), audit("a.test", 80), audit("a.test", 443),
		audit("looked.test", 0), audit("2001:db8::1", 443), audit("inside.test", 0),
		event.Decision{Verdict: event.Deny, Host: "inside.test", Port: 443, Reason: "private address", Needs: "inside.test"},
		event.Decision{Verdict: event.Deny, Host: "ads.test", Reason: "deny rule", Rule: "ads.test"},
		event.Decision{Verdict: event.Deny, Host: "203.0.113.5", Port: 123, UDP: true, Reason: "no rule", Needs: "udp://203.0.113.5:123"},
		event.Decision{Verdict: event.Deny, Host: "x\n* é\u2028*", Reason: "malformed destination"},
	)
	const want = `[2001:db8::1]  # review: a bare address
a.test
b.test:22
looked.test  # review: looked up, never connected to
# not learned: ads.test was blocked (deny rule) by ads.test
# not learned: inside.test:443 was blocked (private address); to allow it, add the line: inside.test
# not learned: udp://203.0.113.5:123 was blocked (no rule); to allow it, add the line: udp://203.0.113.5:123
# not learned: x\\n*\x20\u00e9\\u2028* was blocked (malformed destination)`
	if got := strings.Join(lesson.lines(""), "\n"); got != want {
		t.Errorf("got:\n%s", got)
	}
	if again := (Lesson{Denied: lesson.Denied}).lines(want); len(again) > 0 {
		t.Errorf("denials are noted twice: %q", again)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var events []event.Event
	for i := range maxHosts + 1 {
		events = append(events, audit(fmt.Sprint("h", i, ".test"), 443))
	}
	if lesson := lessonOf(events...); !lesson.Incomplete || len(lesson.Rules) != maxHosts {
		t.Errorf("%d rules, incomplete: %v", len(lesson.Rules), lesson.Incomplete)
	}
}

func TestSuggestions(t *testing.T) {
	for parent, want := range map[string]bool{
		"site.test": true, "cdn.example.co.uk": true, "test": false, "com": false, "co.uk": false, "github.io": false,
		"s3.amazonaws.com": false, "amazonaws.com": false, "blob.core.windows.net": false, "jfrog.io": false, "ck": false,
	} {
		got := suggestWildcards(visits("a." + parent + " b." + parent + " c." + parent).Rules)
		if len(got) > 0 != want || want && !strings.Contains(got[0], "*."+parent+" ") {
			t.Errorf("%s: %q", parent, got)
		}
	}
	got := suggestPresets(visits("github.com pypi.org files.pythonhosted.org a.test anyone.blob.core.windows.net").Rules)
	if want := "# suggestion: --preset pypi covers files.pythonhosted.org, pypi.org|# suggestion: --preset github covers github.com"; strings.Join(got, "|") != want {
		t.Errorf("got %q", got)
	}
}

func TestDoubts(t *testing.T) {
	for want, hosts := range map[bool]string{
		true:  "d3kq9x7ab2.cdn.test 5f4dcc3b5aa765d6.test xkcdqwrtz.test job-1766912345.test mfzwizltmvxgiylumfqwcylbmfqwcyi.test xn--bcher-kva.test 203.0.113.7",
		false: "objects.githubusercontent.com registry-1.docker.io k8s.io ec2.us-east-1.test files.pythonhosted.org registry.npmjs.org site12.test",
	} {
		for _, rule := range visits(hosts).Rules {
			if len(rule.Review) > 0 != want {
				t.Errorf("%s: %q", rule.Text, rule.Review)
			}
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path, time.Minute)
	must(t, err)
	t.Cleanup(f.Close)
	return f
}

func TestFileKeepsItsForm(t *testing.T) {
	const added = "\n# Added by postern learn.\nnew.test\n"
	ends := func(end, text string) string { return strings.ReplaceAll(text, "\n", end) }
	wide := func(format, text string) (out string) {
		for _, c := range text {
			out += fmt.Sprintf(format, c)
		}
		return out
	}
	for old, want := range map[string]string{
		"":                 "new.test\n",
		"\ufeff":           "\ufeffnew.test\n",
		"z.test # caf\xe9": "z.test # caf\xe9\n" + added,
		"\ufeffz.test\r\n": "\ufeffz.test\r\n" + ends("\r\n", added),
		"z.test\r":         "z.test\r" + ends("\r", added),
		"z.test\r\n\x1a":   "z.test\r\n" + ends("\r\n", added) + "\x1a",

		"\xfe\xff" + wide("\x00%c", "z.test"):     "\xfe\xff" + wide("\x00%c", "z.test\n"+added),
		"\xff\xfe" + wide("%c\x00", "z.test\r\n"): "\xff\xfe" + wide("%c\x00", ends("\r\n", "z.test\n"+added)),
	} {
		t.Chdir(t.TempDir())
		must(t, os.WriteFile("list", []byte(old), 0o600))
		must(t, open(t, "list").Save(visits("new.test")))
		if got := read(t, "list"); got != want {
			t.Errorf("%q became %q, want %q", old, got, want)
		}
		if rules := open(t, "list").Rules; rules[len(rules)-1].String() != "new.test" {
			t.Errorf("%q now holds %v", old, rules)
		}
	}
}

func TestFileBehindLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll("a/b", 0o700))
	must(t, os.Symlink("a/b", "dir"))
	must(t, os.Symlink("../list", "dir/link"))
	must(t, open(t, "dir/link").Save(visits("a.test")))
	must(t, os.Chmod("a/list", 0o660))
	must(t, open(t, "dir/link").Save(visits("b.test")))
	before, err := os.Lstat("a/list")
	must(t, err)
	if before.Mode() != 0o660 || len(open(t, "a/list").Rules) != 2 {
		t.Errorf("mode %v:\n%s", before.Mode(), read(t, "a/list"))
	}

	f := open(t, "dir/link")
	must(t, f.Save(Lesson{}))
	if after, _ := os.Lstat("a/list"); !os.SameFile(before, after) {
		t.Error("a run with nothing new replaced the file")
	}
	if entries, _ := os.ReadDir("a"); len(entries) != 2 {
		t.Errorf("left behind: %v", entries)
	}

	must(t, os.Remove("dir/link"))
	must(t, os.WriteFile("dir/link", []byte("*"), 0o600))
	if err := f.Save(Lesson{}); err == nil {
		t.Error("a replaced link went unnoticed")
	}
}

func TestEditsDuringTheRunAreDiscarded(t *testing.T) {
	for name, edit := range map[string]func() error{
		"written": func() error { return os.WriteFile("list", []byte("b.test\n"), 0o600) },
		"removed": func() error { return os.Remove("list") },
		"linked":  func() error { _ = os.Remove("list"); return os.Symlink("other", "list") },
	} {
		t.Chdir(t.TempDir())
		must(t, os.WriteFile("list", []byte("a.test\n"), 0o600))
		must(t, os.WriteFile("other", []byte("other"), 0o600))
		f := open(t, "list")
		must(t, edit())
		edited := f.Edited()
		must(t, f.Save(Lesson{}))
		if !edited || read(t, "list") != "a.test\n" || read(t, "other") != "other" {
			t.Errorf("%s: edited %v, list %q", name, edited, read(t, "list"))
		}
	}
}
