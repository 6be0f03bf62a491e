package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                   "",
		"a":                                  "a",
		"\ufeffa\r\nb\rc\n\x1a":              "a\nb\nc\n",
		"\xff\xfea\x00\r\x00\n\x00":          "a\n",
		"\xfe\xff\x00a\xd8\x3d\xde\x00":      "a😀",
		"a\u00a0-\u200e\ufeff\u2028\xa0\xe9": "a\u00a0-\u200e\ufeff\u2028\xa0\xe9",
	} {
		if got, err := Decode([]byte(saved)); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", saved, got, err, want)
		}
	}
	for saved, want := range map[string]string{"a\x00b\x00": "iconv -f UTF-16LE", "\x00a\x00b": "iconv -f UTF-16BE"} {
		if _, err := Decode([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", saved, err, want)
		}
	}
}

func TestReadKeepsItsLimitAndHidesThePath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s3cret")
	if _, err := Read(path, 1<<20); !os.IsNotExist(err) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("a missing file: %v", err)
	}
	for size, fits := range map[int]bool{0: true, 1 << 20: true, 1<<20 + 1: false} {
		if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
		if data, err := Read(path, 1<<20); (err == nil) != fits || fits && (data == nil || len(data) != size) {
			t.Errorf("%d bytes: got %d, %v", size, len(data), err)
		}
	}
}
