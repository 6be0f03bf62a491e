package config

import (
	"slices"
	"strconv"
	"testing"
)

func TestKoanfCarriesValuesWithTheirPlaces(t *testing.T) {
	var layers []layer
	for _, file := range [][2]string{
		{"weak", "deny: [a.b.test]\nlog: old\nmode: [netns, slirp]\nquiet: true"},
		{"empty", "deny: []\nlog:"},
		{"strong", "log: new\nmode: [off]\ndeny:\n- c.test\n- d.test"},
	} {
		l, err := documentLayer([]byte(file[1]), source{name: file[0]})
		if err != nil {
			t.Fatal(err)
		}
		layers = append(layers, l)
	}
	m, err := merge(layers)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string][]string{
		"deny":  {"weak:1 a.b.test", "strong:4 c.test", "strong:5 d.test"},
		"log":   {"strong:1 new"},
		"mode":  {"strong:2 off"},
		"quiet": {"weak:4 true"},
		"allow": nil,
	} {
		var got []string
		for _, v := range slices.Concat(m.get(key).lists...) {
			got = append(got, v.source.name+":"+strconv.Itoa(v.line)+" "+v.text)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
	if &m.get("deny").lists[1][0] != &layers[2]["deny"][0] {
		t.Error("koanf copied the values")
	}
}
