//go:build linux

package conformance

import (
	"slices"
	"testing"
	"time"
)

// compare times the two in turns, so that the machine's load falls on both
// alike, and returns the medians.
func compare(b *testing.B, postern, reference func() time.Duration) (ours, theirs time.Duration) {
	postern()
	reference()
	var a, z []time.Duration
	for b.Loop() {
		a, z = append(a, postern()), append(z, reference())
	}
	slices.Sort(a)
	slices.Sort(z)
	b.ReportMetric(0, "ns/op") // it would be the sum of both
	return a[len(a)/2], z[len(z)/2]
}
