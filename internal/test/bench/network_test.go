//go:build linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/testenv"
)

func BenchmarkStartToExit(b *testing.B) {
	eachMode(b, func(b *testing.B, mode string) {
		timed := func(program string, args ...string) trial {
			sample := func() float64 {
				cmd := testenv.Ordinary.Command(b, program, args...)
				start := time.Now()
				if got := testenv.Run(b, cmd); got.Status != 0 {
					b.Fatalf("%v: %v", cmd, got)
				}
				return time.Since(start).Seconds() * 1000
			}
			sample() // fills the page cache
			return trial{sample: sample}
		}
		ours := timed(testenv.Postern(b), "run", "--mode", mode, "--", "true")
		theirs := timed("bwrap", "--unshare-net", "--dev-bind", "/", "/", "true")
		ours.name, theirs.name = "postern", "bwrap"
		m := interleave(b, "ms", []trial{ours, theirs})
		record(row{"start to exit", "", "within 4x bwrap; aim for 2.5x"}, mode,
			fmt.Sprintf("%.1f ms", m["postern"])+ratios(m, "postern", "bwrap"))
	})
}

func BenchmarkDownload(b *testing.B) {
	againstRivals(b, row{work: sizeText(largeSize) + " through one tunnel", target: "2x Squid"},
		load{verb: "download", port: tunnelPort, size: largeSize}, tunnelDoors)
}

// BenchmarkNewTunnels counts a tunnel once it has carried a request and closed.
func BenchmarkNewTunnels(b *testing.B) {
	againstRivals(b, row{work: "new tunnels, 16 clients", target: "1.3x Squid"},
		load{verb: "tunnels", port: tunnelPort, count: 3000}, tunnelDoors)
}

// BenchmarkKeepAlive reconnects for each request to tinyproxy, which demands it.
func BenchmarkKeepAlive(b *testing.B) {
	againstRivals(b, row{work: "keep-alive plain HTTP, 16 clients", target: "1.5x Squid"},
		load{verb: "requests", port: httpPort, count: 50000}, httpDoors)
}

// againstRivals measures each of postern's doors. The rivals use the first.
func againstRivals(b *testing.B, r row, l load, names []string) {
	eachMode(b, func(b *testing.B, mode string) {
		origin := startNginx(b)
		ours := posterns(b, mode, allowPorts(origin), names)
		m, unit := l.race(b, origin, slices.Concat(ours, proxies(b, origin, names[0]), direct()))
		for _, c := range ours {
			r.door = c.door
			record(r, mode, fmt.Sprintf("%.0f %s", m[c.name], unit)+ratios(m, c.name, "Squid", "tinyproxy", "direct"))
		}
	})
}

func BenchmarkInspectedBytes(b *testing.B) {
	againstUntouched(b, sizeText(tlsSize)+" of inspected TLS", load{verb: "download", port: tlsPort, size: tlsSize})
}

func BenchmarkInspectedRequests(b *testing.B) {
	againstUntouched(b, "inspected keep-alive HTTPS, 16 clients", load{verb: "requests", port: tlsPort, count: 50000})
}

// againstUntouched measures each door with and without a request rule.
func againstUntouched(b *testing.B, work string, l load) {
	eachMode(b, func(b *testing.B, mode string) {
		origin := startNginx(b)
		inspected := posterns(b, mode, origin+"/**", tunnelDoors)
		untouched := posterns(b, mode, allowPorts(origin), tunnelDoors)
		for i := range untouched {
			untouched[i].name += "-untouched"
		}
		m, unit := l.race(b, origin, slices.Concat(inspected, untouched, direct()))
		for _, c := range inspected {
			m["untouched"] = m[c.name+"-untouched"]
			record(row{work, c.door, "none"}, mode,
				fmt.Sprintf("%.0f %s", m[c.name], unit)+ratios(m, c.name, "untouched", "direct"))
		}
	})
}

func sizeText(size int) string { return fmt.Sprint(scaled(size)>>20, " MiB") }
