//go:build linux

package bench

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
)

type row struct{ work, door, target string }

// table holds the rows in the order of their first cell. Work that no mode
// affects goes in the first column.
var (
	table []row
	cells = map[row]map[string]string{}
)

func record(r row, mode, text string) {
	if !slices.Contains(table, r) {
		table, cells[r] = append(table, r), map[string]string{}
	}
	cells[r][mode] = text
}

// ratios compares ours with those of the others that were measured.
func ratios(medians map[string]float64, ours string, others ...string) (text string) {
	for _, name := range others {
		if theirs, ok := medians[name]; ok {
			text += fmt.Sprintf(", %.2fx %s", medians[ours]/theirs, name)
		}
	}
	return text
}

// BenchmarkTable prints what the others found. testenv.Main does not return, so
// this is a benchmark, and its file's name must sort last.
func BenchmarkTable(b *testing.B) {
	printRows(table)
	b.SkipNow()
}

// printPart prints the rows from first on, unless BenchmarkTable is going to.
func printPart(first int) {
	if flag.Lookup("test.bench").Value.String() != "." {
		printRows(table[first:])
	}
}

func printRows(rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Printf("\n| work | door | target | %s |\n|%s\n", strings.Join(modes, " | "), strings.Repeat("---|", 3+len(modes)))
	for _, r := range rows {
		line := []string{r.work, r.door, r.target}
		for _, mode := range modes {
			line = append(line, cells[r][mode])
		}
		fmt.Printf("| %s |\n", strings.Join(line, " | "))
	}
	fmt.Println()
}
