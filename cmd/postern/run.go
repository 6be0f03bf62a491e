package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/journal"
	"github.com/postern/postern/internal/sigs"
	"github.com/postern/postern/sandbox"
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
	result, err := runSandbox(cmd, cfg, args, nil)
	if err != nil {
		return err
	}
	return exitLike(result, cfg)
}

// runSandbox runs the command. Its events also go to tee, as log lines, unless that is nil.
func runSandbox(cmd *cobra.Command, cfg *config.Config, args []string, tee io.Writer) (sandbox.Result, error) {
	if len(args) == 0 {
		return sandbox.Result{}, errors.New("no command was given\nusage: postern " + cmd.Use)
	}
	c := newSandbox(cmd, cfg, args)
	surviveClosedPipes()
	server, err := openControl(cfg, c)
	if err != nil {
		return sandbox.Result{}, err
	}
	c.ExtraFiles = inheritedFiles() // the control descriptor is no longer among them

	// The file comes last, since a failed write hides the line from those after it.
	var logs []io.Writer
	if server != nil {
		defer server.Close()
		logs = append(logs, server)
	}
	if tee != nil {
		logs = append(logs, tee)
	}
	if cfg.Log != "" {
		file, err := journal.OpenLog(cfg.Log)
		if err != nil {
			return sandbox.Result{}, err
		}
		defer file.Close()
		logs = append(logs, file)
	}
	if len(logs) > 0 {
		c.Log = io.MultiWriter(logs...)
	}
	c.Files = fileRules(cfg) // now that the log exists
	concealVariables(cfg.UnsetEnv)

	if err := c.Start(); err != nil {
		if failed, ok := errors.AsType[*sandbox.ExecError](err); ok {
			printError(err)
			err = exitCode(failed.ExitCode())
		}
		return sandbox.Result{}, err
	}
	releaseFiles(c.ExtraFiles)
	if server != nil {
		server.Started()
	}
	// Every stream is a file and the context never ends, so an error is the status.
	result, _ := c.Wait()
	return result, nil
}

// exitLike ends postern as the command ended.
func exitLike(result sandbox.Result, cfg *config.Config) error {
	switch {
	case result.Signal != 0:
		sigs.Die(result.Signal)
	case result.ExitCode == 0 && result.Denied > 0 && cfg.FailOnDeny:
		return exitCode(exitDenied)
	}
	return exitCode(result.ExitCode)
}

func newSandbox(cmd *cobra.Command, cfg *config.Config, args []string) *sandbox.Cmd {
	c := sandbox.Command(cmd.Context(), args[0], args[1:]...)
	c.Stdin, c.Stdout, c.Stderr = os.Stdin, os.Stdout, os.Stderr
	c.StandIn, c.Messages = true, os.Stderr
	c.Policy = sandbox.Policy{Allow: ruleTexts(cfg.Allow), Deny: ruleTexts(cfg.Deny), AllowPrivate: cfg.AllowPrivate, Audit: cfg.Audit}
	c.User, c.UnsetEnv = cfg.User, cfg.UnsetEnv
	c.Secrets = takeSecrets(cfg)
	for _, p := range cfg.Publish {
		c.Publish = append(c.Publish, sandbox.Port(p))
	}
	c.AllowSockets, c.SetupTimeout, c.SyntheticRange = cfg.AllowSocket, cfg.SetupTimeout, cfg.SyntheticRange
	c.Upstream, c.NoProxy, c.UpstreamTimeout = cfg.Upstream, cfg.NoProxy, cfg.UpstreamTimeout
	c.UpstreamCredentials, c.UpstreamCA = cfg.UpstreamCredentials, cfg.UpstreamCA
	for _, mode := range cfg.Mode {
		c.Modes = append(c.Modes, sandbox.Mode(mode))
	}
	switch {
	case cfg.Verbose:
		c.Verbosity = sandbox.Verbose
	case cfg.Quiet:
		c.Verbosity = sandbox.Quiet
	}
	return c
}

// fileRules adds postern's own files to what a profile protects: a command
// could otherwise write its next policy, or rewrite what it did.
func fileRules(cfg *config.Config) sandbox.Files {
	f := sandbox.Files{AllowWrite: cfg.AllowWrite, DenyWrite: cfg.DenyWrite, DenyRead: cfg.DenyRead, AllowRead: cfg.AllowRead}
	if profile := sandbox.Profile(cfg.Profile); profile != sandbox.Permissive {
		f.Profile = profile
		for _, path := range append(slices.Clip(cfg.Files), cfg.Log, cfg.UpstreamCredentials, cfg.UpstreamCA) {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, filepath.Dir(path)) {
				f.DenyWrite = append(f.DenyWrite, path)
			}
		}
	}
	return f
}

func ruleTexts(rules []allowlist.Rule) []string {
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.String()
	}
	return texts
}
