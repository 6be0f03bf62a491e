package learn

import (
	"slices"
	"strings"

	"github.com/postern/postern/allowlist"
)

// The marks of a generated word. Names that people choose, such as
// "githubusercontent", "ec2" and "k8s", stay below all of them.
const (
	longWord      = 28 // characters
	mixedWord     = 7  // characters, with at least mixedSwitches
	mixedSwitches = 3  // changes between letters and digits
	longNumber    = 8  // digits in a row
	longCluster   = 7  // consonants in a row
)

// doubts returns the reasons to look twice at a destination.
func doubts(d allowlist.Dest) []string {
	if d.Addr().IsValid() {
		return []string{"a bare address"}
	}
	for label := range strings.SplitSeq(d.Host(), ".") {
		if strings.HasPrefix(label, "xn--") {
			return []string{"an international name, which may imitate another"}
		}
		if slices.ContainsFunc(strings.Split(label, "-"), looksRandom) {
			return []string{"a random-looking name, which may change or carry data"}
		}
	}
	return nil
}

func looksRandom(word string) bool {
	var switches, digits, consonants int
	for i, c := range word {
		isDigit := c >= '0' && c <= '9'
		if i > 0 && isDigit != (digits > 0) {
			switches++
		}
		switch {
		case isDigit:
			digits, consonants = digits+1, 0
		case strings.ContainsRune("aeiouy_", c):
			digits, consonants = 0, 0
		default:
			digits, consonants = 0, consonants+1
		}
		if digits >= longNumber || consonants >= longCluster {
			return true
		}
	}
	return len(word) >= longWord || len(word) >= mixedWord && switches >= mixedSwitches
}
