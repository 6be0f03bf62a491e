// Package expect holds the assertions that the tests with large programs share.
package expect

import (
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// NoError ends the test if err is not nil.
func NoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Result checks a command's exit status and its whole output.
func Result(t *testing.T, got testenv.Result, status int, stdout string) {
	t.Helper()
	if got.Status != status || got.Stdout != stdout {
		t.Errorf("want exit status %d and stdout %q, got %v", status, stdout, got)
	}
}

// Contains checks that text holds each of the parts.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Hello returns what an origin with the default handler answers.
func Hello(o *testenv.Origin) string { return "hello from " + o.Name + "\n" }
