// Package service runs the proxy as a long-lived process: who may use it,
// reloading, draining, and the admin port. It leaves flags and signals to the
// command.
package service

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/event/fromproxy"
	"github.com/postern/postern/internal/textfile"
	"github.com/postern/postern/internal/upstream"
	"github.com/postern/postern/proxy"
)

// Options connect a [Service] to its command.
type Options struct {
	// Load reads the settings, at the start and at each reload.
	Load func() (*config.Config, error)
	// List makes the policy of the settings.
	List func(*config.Config) *allowlist.List
	// BeforeListen is called when the files have been read.
	BeforeListen func()

	Env      []string
	Messages io.Writer
	Version  string
}

// Service is a proxy that is listening. [Service.Stop] ends it.
type Service struct {
	Options
	initial *config.Config // for the settings that only a restart changes
	files   upstream.Files
	listen  *net.TCPAddr

	server  *proxy.Server
	journal *event.Journal
	log     *logFile // nil if there is none
	admin   *admin   // nil if there is none
	metrics *metrics
	refused refusals

	current  atomic.Pointer[settings]
	draining atomic.Bool

	reloading sync.Mutex
	stopped   bool
}

// settings are what a reload replaces, all of it or none.
type settings struct {
	*config.Config
	list     *allowlist.List
	accounts accounts
}

// Start returns once the proxy listens. If it cannot, the log ends with the
// status failed.
func Start(o Options, failed int) (_ *Service, err error) {
	cfg, err := o.Load()
	if err != nil {
		return nil, err
	}
	initial := *cfg
	initial.Allow, initial.Deny = nil, nil // a reload replaces them, and they may be millions
	s := &Service{Options: o, initial: &initial, metrics: newMetrics()}
	defer func() {
		if err != nil {
			if s.journal != nil {
				s.journal.End(failed)
			}
			s.admin.close()
			s.log.close()
		}
	}()
	// The address that is judged is the one that is bound, even if it was a name.
	if s.listen, err = net.ResolveTCPAddr("tcp", cfg.Listen); err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	first, err := s.prepare(cfg, nil)
	if err != nil {
		return nil, err
	}
	s.current.Store(first)
	if err := s.open(cfg); err != nil {
		return nil, err
	}
	s.server.SetPolicy(first.list)

	s.journal.Record(event.Start{
		Mode: "serve", Skipped: []event.Skipped{}, Upstream: s.server.Upstream(),
		Audit: cfg.Audit, Allow: texts(cfg.Allow), Deny: texts(cfg.Deny),
	})
	o.BeforeListen()
	addr, err := s.server.Listen(s.listen.String())
	if err != nil {
		s.server.Close()
		return nil, err
	}
	if s.admin != nil {
		s.admin.serve(s)
		s.inform("/healthz and /metrics are on " + s.admin.addr().String())
	}
	s.inform("listening on " + addr.String())
	return s, nil
}

// open makes the journal, the admin port and the server.
func (s *Service) open(cfg *config.Config) (err error) {
	options := event.Options{Messages: s.Messages, Quiet: cfg.Quiet, Verbose: cfg.Verbose}
	if cfg.Log != "" {
		if s.log, err = openLog(cfg.Log); err != nil {
			return err
		}
		options.Log = s.log
	}
	s.journal = event.NewJournal(options)
	if s.files, err = upstream.ReadFiles(cfg.UpstreamCredentials, cfg.UpstreamCA, cfg.SetupTimeout); err != nil {
		return err
	}
	var avoid []netip.AddrPort
	if cfg.Admin != "" {
		if s.admin, err = listenAdmin(cfg.Admin); err != nil {
			return err
		}
		avoid = append(avoid, s.admin.addr())
	}
	var ca *tls.Certificate
	if cfg.CACert != "" || cfg.CAKey != "" {
		if ca, err = readCA(cfg); err != nil {
			return fmt.Errorf("--ca-cert and --ca-key: %w", err)
		}
	}
	s.server, err = proxy.New(proxy.Options{
		Upstream: cfg.Upstream, NoProxy: cfg.NoProxy, Env: s.Env, UpstreamTimeout: cfg.UpstreamTimeout,
		UpstreamCredentials: s.files.Credentials, UpstreamCA: s.files.CA,
		AllowClient: s.allowClient, Login: s.login, Avoid: avoid, CA: ca,
		Report: func(reported proxy.Event) {
			e := fromproxy.Event(reported)
			s.metrics.count(e)
			s.journal.Record(e)
		},
	})
	return err
}

func readCA(cfg *config.Config) (*tls.Certificate, error) {
	certificate, err := textfile.ReadWithin(cfg.CACert, maxCAFile, cfg.SetupTimeout)
	if err != nil {
		return nil, fmt.Errorf("cannot read %q: %w", cfg.CACert, err)
	}
	key := certificate // one file may hold both
	if cfg.CAKey != "" {
		if key, err = textfile.ReadWithin(cfg.CAKey, maxCAFile, cfg.SetupTimeout); err != nil {
			return nil, fmt.Errorf("cannot read %q: %w", cfg.CAKey, err)
		}
	}
	pair, err := tls.X509KeyPair(certificate, key)
	return &pair, err
}

// prepare checks cfg and reads the passwords. old is nil at the start.
func (s *Service) prepare(cfg *config.Config, old *settings) (_ *settings, err error) {
	next := &settings{Config: cfg, list: s.List(cfg)}
	for _, span := range next.list.Datagrams() {
		if span.Allowed {
			return nil, fmt.Errorf("the rule %s needs postern run --mode slirp: the proxy carries no datagrams", span.Rule)
		}
	}
	for _, rule := range slices.Concat(cfg.Allow, cfg.Deny) {
		if _, inspected := rule.Host(); inspected && s.initial.CACert == "" {
			return nil, fmt.Errorf("the rule %q needs a CA that the clients trust: --ca-cert FILE --ca-key FILE", rule)
		}
	}
	switch path := cfg.ClientCredentials; {
	case path == "" && len(cfg.AllowClient) == 0 && !s.listen.IP.IsLoopback():
		return nil, fmt.Errorf("listening on %s would let anyone on the network use this proxy\n"+
			"to name the clients: --allow-client CIDR\n"+
			"to demand a password: --client-credentials FILE", s.initial.Listen)
	case path == "":
	case old == nil || !readsOnce(path):
		next.accounts, err = readAccounts(path, cfg.SetupTimeout)
	case path == old.ClientCredentials:
		next.accounts = old.accounts
	default:
		err = errReadsOnce(path)
	}
	return next, err
}

// Stop lets open connections finish until the drain timeout or the end of ctx,
// and resets the rest. It returns soon after, even if the log lies on a file
// server that is down.
func (s *Service) Stop(ctx context.Context) {
	s.draining.Store(true)
	timeout := s.current.Load().DrainTimeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.inform(fmt.Sprintf("draining for up to %v; signal again to end now", timeout))
		s.server.Shutdown(ctx)
		if n := s.server.Connections(); n > 0 {
			s.journal.Warn(fmt.Sprintf("resetting the connections that are still open: %d", n))
		}
		s.server.Close()
		s.admin.close()
		s.reloading.Lock()
		defer s.reloading.Unlock()
		s.stopped = true
		s.journal.End(0)
		s.log.close()
	}()
	select {
	case <-done:
	case <-ctx.Done():
		_, _ = within(closeTimeout, done)
	}
}

// inform prints a line that --quiet leaves out.
func (s *Service) inform(text string) {
	if !s.initial.Quiet {
		s.journal.Warn(text)
	}
}

func texts(rules []allowlist.Rule) (all []string) {
	for _, rule := range rules {
		all = append(all, rule.String())
	}
	return all
}
