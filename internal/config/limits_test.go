package config

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestRepeatsCostNothing(t *testing.T) {
	got, err := ParseList("list", []byte(strings.Repeat("a\nb\n", 10*maxRepeating)+"last"))
	must(t, err)
	if len(got) > 2*maxRepeating || !slices.Equal(slices.Concat(got[:2], got[len(got)-1:]), rules("a", "b", "last")) {
		t.Errorf("got %d rules, which end with %v", len(got), got[len(got)-1])
	}
}

func TestRulesAreCountedTogether(t *testing.T) {
	for _, used := range []ruleUsage{{rules: MaxRules - 1}, {text: maxRulesText - 1}} {
		d := newDraft()
		*d.allow.used = used
		must(t, d.allow.addValue(value{text: "a", source: &source{}}))
		if err := d.deny.addValue(value{text: "b", source: &source{}}); !errors.Is(err, ErrTooManyRules) {
			t.Errorf("after %+v: got %v", used, err)
		}
	}
}

func TestTooManyValuesAreRefused(t *testing.T) {
	for config, want := range map[string]string{
		"allow: [" + strings.Repeat("a,", MaxValues) + "]":         "more than 1000000 values",
		`{"allow": [` + strings.Repeat(`"a",`, MaxValues) + "]}":   "more than 1000000 values",
		`{"allow": ` + strings.Repeat(`["]",`, 1000):               "nested too deeply",
		"unset_env: " + strings.Repeat("A,", MaxEntries+1):         "unset_env: more than 65536 entries",
		"allow_read: [" + strings.Repeat("a,", MaxEntries+1) + "]": "allow_read: more than 65536 entries",
	} {
		if _, err := (input{config: config}).load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", config, err, want)
		}
	}
}
