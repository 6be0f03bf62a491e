//go:build linux

package bench

import (
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/postern/postern/allowlist"
)

// A kind makes its ith rule, and a host that only that rule allows.
type kind struct {
	name string
	make func(i int) (rule, host string)
}

var pureKinds = []kind{
	{"names", func(i int) (string, string) {
		name := fmt.Sprintf("host%06d.example.test", i)
		return name, name
	}},
	{"wildcards", func(i int) (string, string) {
		return fmt.Sprintf("*.zone%06d.example.test", i), fmt.Sprintf("www.zone%06d.example.test", i)
	}},
	{"globs", func(i int) (string, string) {
		if i/4%2 == 1 {
			return fmt.Sprintf("*-%06dx.ci.example.test", i), fmt.Sprintf("job-%06dx.ci.example.test", i)
		}
		return fmt.Sprintf("x%06d-*.ci.example.test", i), fmt.Sprintf("x%06d-job.ci.example.test", i)
	}},
	{"ranges", func(i int) (string, string) {
		addr := netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, byte(i >> 16), byte(i >> 8), byte(i), 15: 1})
		return netip.PrefixFrom(addr, 64+i%4*8).Masked().String(), addr.String()
	}},
}

func eachKind(b *testing.B, bench func(*testing.B, kind)) {
	defer printPart(len(table))
	mixed := kind{"mixed", func(i int) (string, string) { return pureKinds[i%len(pureKinds)].make(i) }}
	for _, k := range append(pureKinds, mixed) {
		b.Run(k.name, func(b *testing.B) { bench(b, k) })
	}
}

func (k kind) rules(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i], _ = k.make(i)
	}
	return texts
}

func loadRules(b *testing.B, texts []string) *allowlist.List {
	rules := make([]allowlist.Rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = allowlist.ParseRule(text); err != nil {
			b.Fatal(err)
		}
	}
	return allowlist.New(allowlist.Options{Allow: rules})
}

// BenchmarkDecision asks about 1,000 destinations, spread over the list. Every
// other one is a near miss, which is denied.
func BenchmarkDecision(b *testing.B) {
	eachKind(b, func(b *testing.B, k kind) {
		among := func(name string, n int) trial {
			list, dests := loadRules(b, k.rules(n)), make([]allowlist.Dest, 1000)
			for i := range dests {
				const stride = 7919 // a prime, so that it meets every kind of rule
				_, host := k.make(i/2*stride%n + i%2*n)
				var err error
				dests[i], err = allowlist.NewDest(host, tlsPort)
				must(b, err)
			}
			return trial{name, func() float64 {
				start, done := time.Now(), 0
				for ; time.Since(start) < 10*time.Millisecond; done += len(dests) {
					for i, d := range dests {
						if got := list.Decide(d); got.Allowed != (i%2 == 0) {
							b.Fatalf("%v: %+v", d, got)
						}
					}
				}
				return float64(time.Since(start)) / float64(done)
			}}
		}
		n := scaled(100_000)
		trials := []trial{among("many", n), among("ten", 10)}
		runtime.GC()
		m := interleave(b, "ns", trials)
		record(row{fmt.Sprintf("a decision among %d rules, %s", n, k.name), "", "within 2x ten"}, modes[0],
			fmt.Sprintf("%.0f ns", m["many"])+ratios(m, "many", "ten"))
	})
}

// BenchmarkLoading times parsing and indexing.
func BenchmarkLoading(b *testing.B) {
	eachKind(b, func(b *testing.B, k kind) {
		defer func(whole time.Duration) { *budget = whole }(*budget)
		*budget /= 5 // the kinds share the time of one row
		loading := func(n int) trial {
			texts := k.rules(n)
			return trial{fmt.Sprint(n), func() float64 {
				runtime.GC()
				start := time.Now()
				loadRules(b, texts)
				return time.Since(start).Seconds() * 1000
			}}
		}
		many, few := loading(scaled(100_000)), loading(scaled(10_000))
		m := interleave(b, "ms", []trial{many, few})
		record(row{fmt.Sprintf("loading %s rules, %s", many.name, k.name), "", "linear: 10x"}, modes[0],
			fmt.Sprintf("%.1f ms, %.2fx the %.1f ms of %s", m[many.name], m[many.name]/m[few.name], m[few.name], few.name))
	})
}
