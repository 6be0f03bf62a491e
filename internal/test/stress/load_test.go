//go:build linux

package stress

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestManyTunnels(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		_, dest := newEcho(t)
		s := start(t, postern(t, mode, []string{"--allow", dest}, "obey"))
		baseline, count := s.descriptors(), size(300, 5000)
		// Go keeps freed memory for minutes, so the baseline is the first round's peak.
		var first int
		for round := range 3 {
			s.wantAll(count, 48<<10, dest)
			s.settle(baseline)
			if round == 0 {
				first = s.memory("VmHWM")
			}
		}
		last := s.memory("VmRSS")
		t.Logf("%d tunnels: a peak of %d MiB in the first round, and %d MiB after the last", count, first>>10, last>>10)
		if last > 2*first {
			t.Error("memory grows from round to round")
		}
		s.wantAll(24, size(1, 16)<<20, dest) // more than there are pipes
		s.settle(baseline)
		if said := s.end(); said != "" {
			t.Error(said)
		}
	})
}

func TestManyRuns(t *testing.T) {
	for _, c := range []struct {
		name           string
		rounds, atOnce int
	}{{"in a row", size(10, 1000), 1}, {"at once", 1, size(10, 100)}} {
		t.Run(c.name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, mode string) {
				_, dest := newEcho(t)
				log, rounds := filepath.Join(testenv.TempDir(t), "log"), c.rounds
				if mode == "slirp" {
					rounds = max(1, rounds/10) // each starts several other programs
				}
				for range rounds {
					var waits []func() testenv.Result
					for range c.atOnce {
						waits = append(waits, testenv.Start(t, command(t, postern(t, mode, []string{"--allow", dest, "--log", log}, "once", dest)...)))
					}
					for _, wait := range waits {
						if got := wait(); got.Status != 0 || got.Stderr != "" || parseOutcome(t, got.Stdout).failed > 0 {
							t.Fatal(got)
						}
					}
				}
				if counts := countEvents(t, log); counts["exit"] != rounds*c.atOnce || counts["torn"] > 0 {
					t.Errorf("the shared log has %v", counts)
				}
			})
		})
	}
}

// countEvents counts a line that is not whole as "torn".
func countEvents(t *testing.T, log string) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for line := range strings.Lines(readFile(t, log)) {
		var e struct{ Event string }
		if err := json.Unmarshal([]byte(line), &e); err != nil && line != "\n" {
			e.Event = "torn"
		}
		counts[e.Event]++
	}
	return counts
}
