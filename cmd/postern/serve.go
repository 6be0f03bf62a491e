package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/journal"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/proxy"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Offer the allowlisting proxy on its own",
		Long: `Offer the allowlisting proxy on its own: HTTP, CONNECT and SOCKS5 on one port.
Nothing makes a client use it; that is for a firewall or an outer sandbox to do.`,
		Example:               "  postern serve --allow github.com --listen 127.0.0.1:8877",
		Args:                  cobra.NoArgs,
		DisableFlagsInUseLine: true,
		RunE:                  serve,
	}
	config.AddFlags(cmd.Flags(), config.Serve)
	return cmd
}

func serve(cmd *cobra.Command, _ []string) error {
	cfg, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return err
	}
	list := newList(cfg)
	for _, s := range list.Datagrams() {
		if s.Allowed {
			return fmt.Errorf("the rule %s needs postern run --mode slirp: the proxy carries no datagrams", s.Rule)
		}
	}
	options := journal.Options{Messages: os.Stderr, Quiet: cfg.Quiet, Verbose: cfg.Verbose}
	if cfg.Log != "" {
		log, err := journal.OpenLog(cfg.Log)
		if err != nil {
			return err
		}
		defer log.Close()
		options.Log = log
	}
	files, err := upstream.ReadFiles(cfg.UpstreamCredentials, cfg.UpstreamCA)
	if err != nil {
		return err
	}
	j := journal.New(options)
	server, err := proxy.New(proxy.Options{
		Upstream: cfg.Upstream, NoProxy: cfg.NoProxy, Env: os.Environ(), UpstreamTimeout: cfg.UpstreamTimeout, Report: j.Record,
		UpstreamCredentials: files.Credentials, UpstreamCA: files.CA,
	})
	if err != nil {
		return err
	}
	server.SetPolicy(list)

	surviveClosedPipes()
	stopped, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	j.Record(event.Start{Mode: "serve", Skipped: []event.Skipped{}, Upstream: server.Upstream(), Audit: cfg.Audit, Allow: ruleTexts(cfg.Allow), Deny: ruleTexts(cfg.Deny)})
	addr, err := server.Listen(cfg.Listen)
	if err != nil {
		j.End(exitFailed)
		return err
	}
	if !cfg.Quiet {
		j.Warn("listening on " + addr.String())
	}
	<-stopped.Done()
	server.Close()
	j.End(0)
	return nil
}
