//go:build linux

package conformance

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/textfile"
	"github.com/postern/postern/testenv"
)

const maxResident = 512 << 20

// A largeInput is a file that is as full of entries as its limits allow.
type largeInput struct {
	name       string
	flag       string
	head, tail string
	entry      func(i int) string
	count      int // of entries; 0 for as many as fit
	files      int // beyond the first, with further entries
	refusal    string
}

// write streams the files: a child's peak starts from that of its parent.
func (in largeInput) write(b *testing.B) (flags []string, last string) {
	i := 0
	for range 1 + in.files {
		last = tempPath(b, "input")
		f, err := os.Create(last)
		must(b, err)
		out := bufio.NewWriter(f)
		_, _ = out.WriteString(in.head)
		for room := textfile.MaxPolicy - len(in.head+in.tail); (in.count == 0 || i < in.count) && len(in.entry(i)) <= room; i++ {
			n, _ := out.WriteString(in.entry(i))
			room -= n
		}
		_, _ = out.WriteString(in.tail)
		must(b, out.Flush())
		must(b, f.Close())
		flags = append(flags, in.flag, last)
	}
	return flags, last
}

func largeInputs() []largeInput {
	const list, config, settings = "--allow-file", "--config", "--settings"
	same := func(text string) func(int) string { return func(int) string { return text } }
	named := func(format string) func(int) string {
		return func(i int) string { return fmt.Sprintf(format, strconv.FormatInt(int64(i), 32)) }
	}
	address := func(format string) func(int) string {
		return func(i int) string { return fmt.Sprintf(format, i>>16, i>>8&255, i&255) }
	}
	const (
		srtHead = `{"filesystem":{"denyRead":[],"allowWrite":[],"denyWrite":[]},"network":{"deniedDomains":[],"allowedDomains":[`
		srtTail = `"z.test"]}}`
		rules   = 1_500_000
		values  = 999_900
	)
	return []largeInput{
		{name: "repeats", flag: list, entry: same("a\n")},
		{name: "one line", flag: list, entry: same("a,")},
		{name: "bad lines", flag: list, entry: same("!\n"), refusal: "bad rule"},
		{name: "one word", flag: list, entry: same("a"), refusal: "too long"},
		{name: "too many names", flag: list, entry: named("%sz\n"), refusal: "more than 1500000 rules"},
		{name: "names", flag: list, entry: named("%sZ\n"), count: rules},
		{name: "two lists", flag: list, entry: named("*.%sZ.TE\n"), count: rules, files: 1},
		{name: "many lists", flag: list, entry: named("%s.example.test\n"), files: 3, refusal: "MiB of them"},
		{name: "globs", flag: list, entry: named("%s*.z\n"), count: rules},
		{name: "addresses", flag: list, entry: address("10.%d.%d.%d\n")},
		{name: "ports", flag: list, entry: func(i int) string { return fmt.Sprintf("z:%d-%d\n", 1+i%999, 1000+i/999) }, count: rules},
		{name: "loopback", flag: list, entry: address("127.%d.%d.%d\n"), refusal: "entries in the kernel"},
		{name: "datagrams", flag: list, entry: address("udp://10.%d.%d.%d\n"), refusal: "datagrams"},
		{name: "requests", flag: list, entry: named("z/%s\n"), count: rules, refusal: "needs a CA"},
		{name: "request hosts", flag: list, entry: named("%sz/a\n"), count: rules, refusal: "CA"},
		{name: "long requests", flag: list, entry: named("z/%s" + strings.Repeat("<", 2000) + "\n"), refusal: "needs a CA"},
		{name: "block", flag: config, head: "deny:\n", entry: named("- %s.z # why\n"), count: values},
		{name: "flow", flag: config, head: "deny: [", entry: named("%s.long.test,"), tail: "]", count: values},
		{name: "too many values", flag: config, head: "deny: [", entry: same("a,"), tail: "]", refusal: "values"},
		{name: "text", flag: config, head: "deny: |\n", entry: named(" %sz\n"), count: rules},
		{name: "comments", flag: config, entry: same("#\n\n")},
		{name: "keys", flag: config, entry: named("%s: a\n"), count: values / 2, refusal: "unknown key"},
		{name: "anchors", flag: config, head: "deny: [", entry: named("&%s z,"), tail: "]", count: values / 2},
		{name: "aliases", flag: config, head: "deny: [&a z", entry: same(",*a"), tail: "]", count: values},
		{name: "JSON", flag: config, head: `{"deny":[`, entry: named(`"%s.longtest",`), tail: "]}", count: values},
		{name: "JSON nesting", flag: config, head: `{"deny":`, entry: same("["), refusal: "nested"},
		{name: "other settings", flag: config, head: "no_proxy: ", entry: same("a,"), refusal: "entries"},
		{name: "srt domains", flag: settings, head: srtHead, entry: named(`"%s.longtest",`), tail: srtTail, count: values},
		{name: "srt errors", flag: settings, head: srtHead, entry: same(`"!",`), tail: srtTail, count: values, refusal: "further errors"},
		{name: "srt keys", flag: settings, head: "{", entry: named(`"%s":0,`), tail: `"":0}`, count: values, refusal: "further errors"},
		{
			name: "srt ranges", flag: settings, head: srtHead, entry: address(`"[2001:db8:%x:%x:%x::1]:2",`),
			tail: `"z.test"],"deniedResolvedAddresses":["::/0"]}}`, refusal: "rules",
		},
	}
}

// BenchmarkLargestInputs fails if postern needs more than docs/limits.md promises.
func BenchmarkLargestInputs(b *testing.B) {
	for _, in := range largeInputs() {
		b.Run(in.name, func(b *testing.B) {
			flags, last := in.write(b)
			logged := slices.Concat(flags, []string{"--log", tempPath(b, "log")})
			commands := [][]string{
				slices.Concat([]string{"check"}, flags, []string{"a.test", "udp://203.0.113.1:1"}),
				slices.Concat([]string{"run"}, logged, []string{"true"}),
				slices.Concat([]string{"serve", "--listen", "127.0.0.1:0"}, logged),
				slices.Concat([]string{"learn", "-o", tempPath(b, "list")}, logged, []string{"true"}),
			}
			switch in.flag {
			case "--settings":
				commands = [][]string{slices.Concat([]string{"srt"}, flags, []string{"true"})}
			case "--allow-file":
				commands[3] = slices.Concat([]string{"learn", "-o", last}, flags[:len(flags)-2], []string{"true"})
			}
			for _, args := range commands {
				b.Run(args[0], func(b *testing.B) {
					peak := peakResident(b, args, in.refusal)
					b.ReportMetric(float64(peak>>20), "MiB")
					if peak > maxResident {
						b.Errorf("it took %d MiB", peak>>20)
					}
				})
			}
		})
	}
}

// peakResident runs postern, which may fail only with refusal. It has serve
// reload twice, since that holds two policies at once.
func peakResident(b *testing.B, args []string, refusal string) int64 {
	cmd := exec.Command(testenv.Postern(b), args...)
	cmd.Env = append(os.Environ(), "POSTERN_SETUP_TIMEOUT=5m") // the machine may be busy
	stderr, err := cmd.StderrPipe()
	must(b, err)
	must(b, cmd.Start())
	signals := []syscall.Signal{syscall.SIGHUP, syscall.SIGHUP, syscall.SIGTERM}
	var said strings.Builder
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		line := lines.Text()
		said.WriteString(line + "\n")
		if strings.HasPrefix(line, "postern: listening on") || strings.Contains(line, "reloaded") {
			must(b, cmd.Process.Signal(signals[0]))
			signals = signals[1:]
		}
	}
	_ = cmd.Wait()
	status := cmd.ProcessState.ExitCode()
	refused := status == 125 || status == 1 && args[0] == "srt"
	if refused && (refusal == "" || !strings.Contains(said.String(), refusal)) || !refused && status != 0 && status != 1 || strings.Contains(said.String(), "not reloaded") {
		b.Errorf("%s: status %d: %.500s", args[0], status, said.String())
	}
	return cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
}
