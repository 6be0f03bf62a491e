package config

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// shortName is the length up to which two edits make another word (DENY and
// DEV) rather than a typo.
const shortName = 5

// nearest returns the name that word most likely stands for.
func nearest(word string, names []string) string {
	word = word[:min(len(word), maxShown)]
	cost := func(name string) int {
		switch {
		case isTypo(word, name):
			return levenshtein.ComputeDistance(word, name)
		case strings.HasPrefix(word, name), strings.HasPrefix(name, word):
			return 3 // worse than any typo, better than any other word
		}
		return 3 + levenshtein.ComputeDistance(word, name)
	}
	return slices.MinFunc(names, func(a, b string) int { return cost(a) - cost(b) })
}

// isTypo reports whether word is name but for a slip of the fingers.
func isTypo(word, name string) bool {
	distance := levenshtein.ComputeDistance(word, name)
	return distance <= 1 || distance == 2 && (len(name) > shortName || sameLetters(word, name))
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}
