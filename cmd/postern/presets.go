package main

import (
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/policy/presets"
)

func presetsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "presets [NAME]",
		Short: "List the presets, or print the hosts of one",
		Long: `List the presets that --preset takes, or print one as a list for --allow-file.
A host marked [uploads] accepts data from anyone with an account, so a command
that may reach it can send secrets there.`,
		Example: "  postern presets npm",
		Args:    cobra.MaximumNArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return presets.Names(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: showPresets,
	}
}

func uploadsMark(uploads bool) string {
	if uploads {
		return " [uploads]"
	}
	return ""
}

func showPresets(_ *cobra.Command, args []string) error {
	const legend = "[uploads] accepts uploads from anyone with an account: a way out for secrets"
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	var lines []string
	if len(args) == 0 {
		for _, p := range presets.All() {
			lines = append(lines, p.Name+"\t"+p.Summary+uploadsMark(p.Uploads()))
		}
		lines = append(lines, "", legend)
	} else {
		p, err := config.FindPreset(args[0])
		if err != nil {
			return err
		}
		lines = append(lines, "# "+p.Name+": "+p.Summary)
		for _, url := range p.Sources {
			lines = append(lines, "# source: "+url)
		}
		if p.Caveat != "" {
			lines = append(lines, "# note: "+p.Caveat)
		}
		if p.Uploads() {
			lines = append(lines, "# "+legend)
		}
		for _, h := range p.Hosts {
			lines = append(lines, h.Rule+"\t# "+h.Purpose+uploadsMark(h.Uploads))
		}
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
	}
	return out.Flush()
}
