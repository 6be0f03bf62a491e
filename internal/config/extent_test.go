package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/internal/textfile"
)

func TestADocumentPastALimitIsRefused(t *testing.T) {
	laughs := "allow:\n- &a0 [a.test]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("- &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for _, c := range []struct{ config, want string }{
		{"allow: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested too deeply"},
		{"allow: " + strings.Repeat("[", 100_000), "nested too deeply"},
		{"allow:\n" + strings.Repeat("- ", 100_000), "nested too deeply"},
		{"allow: &a [*a]", "nested too deeply"},
		{laughs, "aliases expand to more than"},
		{`allow: [&a "` + strings.Repeat("a.test,", 10_000) + `"` + strings.Repeat(", *a", 10_000) + "]", "aliases expand"},
		{strings.Repeat("#", textfile.MaxPolicy+1), "larger than 16 MiB"},
	} {
		if _, err := (input{config: c.config}).load(t); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "c.yaml") {
			t.Errorf("%.30q: got %v, want %q", c.config, err, c.want)
		}
	}
}

func TestLoadingGrowsLinearly(t *testing.T) {
	for _, entry := range []string{"- a.test\n", "- *a\n"} {
		cost := func(n int) float64 {
			data := []byte("allow:\n- &a a.test\n" + strings.Repeat(entry, n))
			return testing.AllocsPerRun(1, func() {
				l, err := documentLayer(data, source{})
				must(t, err)
				_, err = resolve(l)
				must(t, err)
			})
		}
		if small, large := cost(500), cost(5000); large > 10*small {
			t.Errorf("%q: %v allocations, and %v for ten times as many", entry, small, large)
		}
	}
}
