package allowlist_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/policy"
)

func TestOverridden(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		want        []string
	}{
		{".b.test", "b.test,*.b.test", []string{".b.test < b.test", ".b.test < *.b.test"}},
		{"a.test,b.test:22", "*:22", []string{"b.test:22 < *:22"}},
		{"GET a.b.test/docs/**", "*.b.test", []string{"GET a.b.test/docs/** < *.b.test"}},
		{"https://a.b.test/docs", "*.b.test:80", nil},
		{"a.test", "POST a.test", nil},
		{"build-*", "*", []string{"build-* < *"}},
		{"[2001:db8::]/32:22", "*", []string{"[2001:db8::]/32:22 < *"}},
		{"localhost:5432", "::1", []string{"localhost:5432 < ::1"}},
	} {
		parse := func(list string) []allowlist.Rule {
			rules, err := policy.Parse(strings.Split(list, ","))
			if err != nil {
				t.Fatal(err)
			}
			return rules
		}
		var got []string
		for allow, deny := range allowlist.Overridden(parse(c.allow), parse(c.deny)) {
			got = append(got, allow.String()+" < "+deny.String())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("allow %s, deny %s: got %q, want %q", c.allow, c.deny, got, c.want)
		}
	}
}
