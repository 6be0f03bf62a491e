package report

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
)

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func reportOf(t testing.TB, log string) *Report {
	t.Helper()
	var tally Tally
	if err := tally.Read("log", strings.NewReader(log)); err != nil {
		t.Fatal(err)
	}
	return tally.Report()
}

func asUTF16(order binary.AppendByteOrder, s string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestOtherFormsOfALogGiveTheSameReport(t *testing.T) {
	log := sample(t, "build")
	want := reportOf(t, log)
	for _, tc := range []struct{ name, log, note string }{
		{"CRLF and blank lines", strings.ReplaceAll(log, "\n", "\r\n\r\n"), ""},
		{"byte order mark", "\ufeff" + log, ""},
		{"UTF-16", asUTF16(binary.LittleEndian, "\ufeff"+log), ""},
		{"UTF-16BE", asUTF16(binary.BigEndian, "\ufeff"+log), ""},
		{"no final newline", strings.TrimSpace(log), ""},
		{"unknown field", strings.ReplaceAll(log, `"run"`, `"new":{"a":[1]},"run"`), ""},
		{"unknown event", `{"v":1,"event":"new","port":"any"}` + "\n" + log, ""},
		{"torn end", log + `{"v":1,"ti`, "1 torn or unreadable line, from line 63"},
		{"torn, then another run", `{"v":1,"time":"20` + log, "1 torn or unreadable line, from line 1"},
		{"too long", strings.Repeat("x", 2*maxLine+1) + "\n" + log, "1 torn or unreadable line, from line 1"},
		{"bad port", `{"v":1,"event":"decision","decision":"deny","port":65536}` + "\n" + log, "1 torn or unreadable line"},
		{"newer", `{"v":3,"event":"decision","decision":"deny","time":7}` + "\n" + log, "log version 3"},
	} {
		got := reportOf(t, tc.log)
		if notes := strings.Join(got.Notes, "\n"); !strings.Contains(notes, tc.note) || tc.note == "" && notes != "" {
			t.Errorf("%s: notes are %q, want %q", tc.name, notes, tc.note)
		}
		if got.Notes = want.Notes; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", tc.name, got, want)
		}
	}
}

func TestALogWithNoWholeEventIsRefusedUnlessTorn(t *testing.T) {
	log := sample(t, "build")
	for text, tolerated := range map[string]bool{
		log[:3]:                             true,
		log[:40]:                            true,
		strings.ReplaceAll(log, "\n", "\r"): false,
		"[" + strings.ReplaceAll(strings.TrimSpace(log), "\n", ",") + "]": false,
		strings.ReplaceAll(log, `"v":1`, `"v":"1"`):                       false,
	} {
		if err := new(Tally).Read("log", strings.NewReader(text)); (err == nil) != tolerated {
			t.Errorf("%.60q: %v", text, err)
		}
	}
}

func TestADenialCountsWithoutItsTime(t *testing.T) {
	r := reportOf(t, `{"v":1,"time":"noon","event":"decision","decision":"deny","host":"evil.test"}`)
	if len(r.Denials) != 1 || len(r.Notes) != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestAFailedReadIsAnError(t *testing.T) {
	for _, head := range []string{"", sample(t, "build"), "\xff\xfe"} {
		err := new(Tally).Read("log", io.MultiReader(strings.NewReader(head), iotest.ErrReader(io.ErrClosedPipe)))
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample(f, "hostile"))
	f.Add(asUTF16(binary.LittleEndian, `{"v":1,"event":"exit","run":"é😀"}`))
	for line := range strings.Lines(sample(f, "hostile")) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, log string) {
		var tally Tally
		if tally.Read("log", strings.NewReader(log)) == nil {
			checkInert(t, tally.Report())
		}
	})
}
