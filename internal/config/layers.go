package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/knadh/koanf/maps"
	"github.com/knadh/koanf/v2"
	"github.com/mitchellh/copystructure"
)

// A layer maps each key that one source sets to its values, at least one.
//
// Values stay text, with their file and line, until a setting's parser reads
// them. koanf's own parsers and conversions would let unknown and repeated keys
// pass, and turn port 70000 into 4464.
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

// given is what koanf holds for a key. It is never changed once made.
type given struct {
	// lists has the values of each layer that counts, weakest first. Joining
	// them would copy up to a million values.
	lists [][]value
	// strength orders two settings that contradict each other.
	strength int
}

func init() {
	// koanf otherwise copies all that it holds at each Load and Get, and drops
	// unexported fields as it does.
	copystructure.ShallowCopiers[reflect.TypeFor[*given]()] = struct{}{}
}

// provider hands a layer to koanf.
type provider struct {
	layer    layer
	strength int
}

func (p provider) Read() (map[string]any, error) {
	keys := make(map[string]any, len(p.layer))
	for key, values := range p.layer {
		keys[key] = &given{lists: [][]value{values}, strength: p.strength}
	}
	return keys, nil
}

func (provider) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

// merged is the values that count, of all layers.
type merged struct{ koanf *koanf.Koanf }

// merge takes the layers from the weakest to the strongest.
func merge(layers []layer) (merged, error) {
	k := koanf.New(".")
	for strength, l := range layers {
		if len(l) == 0 {
			continue
		}
		if err := k.Load(provider{l, strength}, nil, koanf.WithMergeFunc(addUpLists)); err != nil {
			return merged{}, fmt.Errorf("merging settings: %w", err)
		}
	}
	return merged{k}, nil
}

// addUpLists merges as koanf does, but first gives the stronger layer's lists the
// weaker ones' values. A layer could otherwise erase a deny.
func addUpLists(stronger, weaker map[string]any) error {
	for _, s := range settings() {
		old, inWeaker := weaker[s.key].(*given)
		more, inStronger := stronger[s.key].(*given)
		if inWeaker && inStronger && s.shape.addsUp() {
			stronger[s.key] = &given{lists: slices.Concat(old.lists, more.lists), strength: more.strength}
		}
	}
	maps.Merge(stronger, weaker)
	return nil
}

// get returns no values for a key that no layer sets.
func (m merged) get(key string) given {
	if g, ok := m.koanf.Get(key).(*given); ok {
		return *g
	}
	return given{}
}

// resolve turns layers, weakest first, into a Config.
func resolve(layers ...layer) (*Config, error) {
	m, err := merge(layers)
	if err != nil {
		return nil, err
	}
	d := newDraft()
	d.readTimeout = readTimeout(layers...)
	for _, s := range settings() {
		if err := checkLayers(&s, layers); err != nil {
			return nil, err
		}
		for _, values := range m.get(s.key).lists {
			if err := s.store(d, values); err != nil {
				return nil, err
			}
		}
	}
	c := d.Config // a copy, so that the draft can be freed
	c.Allow = d.allow.rules
	c.Deny = d.deny.rules
	if c.Quiet && c.Verbose {
		c.Quiet = m.get("quiet").strength > m.get("verbose").strength
		c.Verbose = !c.Quiet
	}
	return &c, nil
}

// checkLayers bounds what each layer gives for a setting, and reports a mistake
// even while a stronger layer hides it.
func checkLayers(s *setting, layers []layer) error {
	for _, l := range layers {
		if err := checkEntries(s, l[s.key]); err != nil {
			return err
		}
	}
	if s.shape.addsUp() {
		return nil // no layer is hidden
	}
	for _, l := range layers {
		if values, ok := l[s.key]; ok {
			if err := s.store(newDraft(), values); err != nil {
				return err
			}
		}
	}
	return nil
}
