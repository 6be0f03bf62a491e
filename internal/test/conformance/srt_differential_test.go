//go:build linux

package conformance

import (
	"flag"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/testenv"
)

var srtModules = flag.String("srt", "", "compare with the real srt in this node_modules `directory`; see make test-srt")

// realSrt copies the package to where the ordinary user can read it.
func realSrt(t testing.TB) string {
	if *srtModules == "" {
		t.Skip("needs the real srt: make test-srt")
	}
	for _, program := range []string{"node", "bwrap", "socat", "rg"} {
		testenv.Need(t, program)
	}
	dir := testenv.TempDir(t)
	must(t, exec.Command("sh", "-ec", `cp -R "$0" "$1/node_modules"; chmod -R a+rX "$1"; ln -s node_modules/.bin/srt "$1"`, *srtModules, dir).Run())
	return filepath.Join(dir, "srt")
}

func TestSrtDifferential(t *testing.T) {
	if *srtModules == "" {
		return // not a skip, which would tell of something that the machine lacks
	}
	theirs, s := realSrt(t), setup{"netns", testenv.Ordinary}
	t.Run("control", func(t *testing.T) { srtControl(t, s, theirs) })
	for _, c := range srtCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ours, ourRun := c.run(t, s, posternAsSrt(t))
			real, realRun := c.run(t, s, theirs)
			if ours != c.want || c.difference == "" && real != ours || c.difference != "" && (real != c.srt || real == ours) {
				t.Errorf("postern: %q, want %q\n%v\nsrt: %q, listed as %q\n%v", ours, c.want, ourRun, real, c.srt, realRun)
			}
		})
	}
}

func BenchmarkSrtStartToExit(b *testing.B) {
	theirs, ours := realSrt(b), posternAsSrt(b)
	for name, files := range map[string]string{"read-only": "", "workspace": `"allowWrite":["."]`} {
		b.Run(name, func(b *testing.B) {
			timed := func(srt string) func() time.Duration {
				return func() time.Duration {
					cmd := setup{"netns", testenv.Ordinary}.srt(b, srt, srtSettings(b, `"allowedDomains":["site.test"]`, files, ""), "true")
					start := time.Now()
					wantResult(b, testenv.Run(b, cmd), 0, "")
					return time.Since(start)
				}
			}
			postern, srt := compare(b, timed(ours), timed(theirs))
			b.ReportMetric(postern.Seconds()*1000, "postern-ms")
			b.ReportMetric(srt.Seconds()*1000, "srt-ms")
		})
	}
}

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
