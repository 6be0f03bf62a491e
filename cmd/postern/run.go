package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/config"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command that can reach only what the rules allow",
		Example: `  postern run --allow github.com -- git fetch
  postern run --allow registry.npmjs.org --fail-on-deny --log net.jsonl -- npm ci`,
		DisableFlagsInUseLine: true,
		RunE:                  run,
	}
	cmd.Flags().SetInterspersed(false) // what follows the command's name is the command's
	config.AddFlags(cmd.Flags(), config.Run)
	return cmd
}

func run(cmd *cobra.Command, args []string) error {
	cfg, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return err
	}
	if len(args) == 0 {
		return errNoCommand(cmd)
	}
	l, err := newLaunch(cmd.Context(), cfg, args)
	if err != nil {
		return err
	}
	result, err := l.run()
	if err == nil {
		err = l.outcome(result)
	}
	return l.end(err, exitFailed)
}

func errNoCommand(cmd *cobra.Command) error {
	return errors.New("no command was given\nusage: postern " + cmd.Use)
}
