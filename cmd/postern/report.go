package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/report"
)

// reportMemory hurries the collector when the tables are full and lines are
// long, which would otherwise double the heap.
const reportMemory = 64 << 20

func reportCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "report LOG... [--format text|markdown|html|json]",
		Short: "Sum up logs: what was denied, and what was reached",
		Long: `Sum up what --log wrote: denials with the rule to add, then hosts, a timeline,
the mode, and rules that were never used. A LOG of - is standard input.
The exit status is 0 whatever was denied.`,
		Example:               "  postern report build.jsonl\n  postern report build.jsonl --format html > report.html",
		DisableFlagsInUseLine: true,
		RunE:                  func(_ *cobra.Command, logs []string) error { return writeReport(logs, format) },
	}
	cmd.Flags().StringVar(&format, "format", string(report.Text), "the `FORMAT`: text, markdown, html or json")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions([]string{"text", "markdown", "html", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func writeReport(logs []string, formatName string) error {
	format, err := report.ParseFormat(formatName)
	if err != nil {
		return err
	}
	if len(logs) == 0 {
		return errors.New("no log was given\nname a file that --log wrote, or - for standard input")
	}
	debug.SetMemoryLimit(min(reportMemory, debug.SetMemoryLimit(-1)))
	var tally report.Tally
	for _, path := range logs {
		if err := tallyLog(&tally, path); err != nil {
			return err
		}
	}
	if err := tally.Report().Write(os.Stdout, format); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

func tallyLog(tally *report.Tally, path string) error {
	if path == "-" {
		return tally.Read("standard input", os.Stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot open the log: %w", err)
	}
	defer f.Close()
	return tally.Read(path, f)
}
