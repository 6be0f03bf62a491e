package allowlist

import (
	"path"
	"slices"
	"strings"
)

// globs holds the rules with * inside their first label that share a parent, by
// the text before their first star and after their last. A label has few
// lengths of those, so the number of rules does not matter.
type globs struct {
	byEnds  map[[2]string][]entry
	lengths [][2]int
}

func (g *globs) add(pattern string, entries []entry) {
	ends := [2]string{pattern[:strings.IndexByte(pattern, '*')], pattern[strings.LastIndexByte(pattern, '*')+1:]}
	file(g.byEnds, ends, entries)
	if lengths := [2]int{len(ends[0]), len(ends[1])}; !slices.Contains(g.lengths, lengths) {
		g.lengths = append(g.lengths, lengths)
	}
}

// yieldMatches returns false if yield did. g may be nil.
func (g *globs) yieldMatches(label string, yield func(entry) bool) bool {
	if g == nil {
		return true
	}
	for _, n := range g.lengths {
		if n[0]+n[1] > len(label) {
			continue
		}
		for _, e := range g.byEnds[[2]string{label[:n[0]], label[len(label)-n[1]:]}] {
			// A glob holds no special character but *, so Match cannot fail.
			if ok, _ := path.Match(e.rule.glob, label); ok && !yield(e) {
				return false
			}
		}
	}
	return true
}
