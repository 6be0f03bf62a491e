package config

import (
	"fmt"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
)

// A layer maps each key that one source sets to its values, at least one.
type layer map[string][]value

func defaultLayer() layer {
	defaults := layer{}
	for _, s := range settings() {
		if s.fallback != "" {
			defaults[s.key] = []value{{text: s.fallback, source: &source{name: "the default " + s.key}}}
		}
	}
	return defaults
}

// resolve turns layers, weakest first, into a Config.
func resolve(layers ...layer) (*Config, error) {
	merged, err := merge(layers)
	if err != nil {
		return nil, err
	}
	d := newDraft()
	d.readTimeout = readTimeout(layers...)
	for _, s := range settings() {
		for _, l := range layers {
			if err := checkEntries(&s, l[s.key]); err != nil {
				return nil, err
			}
		}
		if !s.shape.addsUp() {
			// A mistake is reported even while a stronger layer hides it.
			if err := checkEveryLayer(&s, layers); err != nil {
				return nil, err
			}
		}
		for _, rank := range merged.Ints(s.key) {
			if err := s.store(d, layers[rank][s.key]); err != nil {
				return nil, err
			}
		}
	}
	c := d.Config // a copy, so that the draft can be freed
	c.Allow = d.allow.rules
	c.Deny = d.deny.rules
	if c.Quiet && c.Verbose {
		c.Quiet = merged.Ints("quiet")[0] > merged.Ints("verbose")[0]
		c.Verbose = !c.Quiet
	}
	return &c, nil
}

func checkEveryLayer(s *setting, layers []layer) error {
	for _, l := range layers {
		if values, ok := l[s.key]; ok {
			if err := s.store(newDraft(), values); err != nil {
				return err
			}
		}
	}
	return nil
}

// merge returns, for each key, the indexes of the layers whose values count.
//
// koanf holds indexes rather than values because it deep-copies what it is
// given, which is slow for long lists and drops their line numbers, and because
// its conversions truncate numbers silently.
func merge(layers []layer) (*koanf.Koanf, error) {
	addsUp := map[string]bool{}
	for _, s := range settings() {
		addsUp[s.key] = s.shape.addsUp()
	}
	// koanf's own merge replaces lists, which would let a layer erase a deny.
	combine := koanf.WithMergeFunc(func(stronger, merged map[string]any) error {
		for key, ranks := range stronger {
			if weaker, ok := merged[key].([]int); ok && addsUp[key] {
				ranks = append(weaker, ranks.([]int)...)
			}
			merged[key] = ranks
		}
		return nil
	})
	k := koanf.New(".")
	for rank, l := range layers {
		if len(l) == 0 {
			continue // each load copies all that came before
		}
		ranks := make(map[string]any, len(l))
		for key := range l {
			ranks[key] = []int{rank}
		}
		if err := k.Load(confmap.Provider(ranks, ""), nil, combine); err != nil {
			return nil, fmt.Errorf("merging settings: %w", err)
		}
	}
	return k, nil
}
