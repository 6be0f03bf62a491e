package service

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/upstream"
)

// reloadEvent is the log's record of a reload, with the policy in force after it.
type reloadEvent struct {
	Error string   `json:"error"`
	Audit bool     `json:"audit,omitempty"`
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

func (reloadEvent) Kind() string { return "reload" }

// loaded is the outcome of reading everything again.
type loaded struct {
	next  *settings
	fixed []string // the keys that changed and that only a restart applies
	err   error
}

// Reload opens the log anew and reads the settings again. If anything is wrong
// with them, the old ones stay. It always says what it did.
func (s *Service) Reload() {
	result := make(chan loaded, 1)
	go func() { result <- s.load() }() // changes nothing, so it may be left behind
	got, inTime := within(loadTimeout, result)
	if !inTime {
		got.err = fmt.Errorf("the files could not be read within %v", loadTimeout)
	}

	s.reloading.Lock()
	defer s.reloading.Unlock()
	if s.stopped {
		return
	}
	if err := s.log.reopen(); err != nil {
		s.journal.Warn(err.Error() + "; still writing to the old file")
	}
	s.metrics.reloaded(got.err == nil)
	if got.err != nil {
		s.recordReload(s.current.Load(), got.err.Error())
		for line := range strings.SplitSeq("not reloaded, so the old policy stays: "+got.err.Error(), "\n") {
			s.journal.Warn(line)
		}
		return
	}

	next := got.next
	s.current.Store(next)
	s.refused.forget()
	s.recordReload(next, "")
	s.server.SetPolicy(next.list)
	if len(got.fixed) > 0 {
		s.journal.Warn("only a restart applies the change to: " + strings.Join(got.fixed, ", "))
	}
	text := fmt.Sprintf("reloaded: %d allow and %d deny rules", len(next.Allow), len(next.Deny))
	switch {
	case next.Audit:
		text += "; auditing: what no rule lists is recorded and let through"
	case len(next.Allow) == 0:
		text += "; everything is blocked"
	}
	s.journal.Warn(text)
}

func (s *Service) recordReload(now *settings, failure string) {
	s.journal.Record(reloadEvent{Error: failure, Audit: now.Audit, Allow: texts(now.Allow), Deny: texts(now.Deny)})
}

func (s *Service) load() loaded {
	if err := checkRereadable(s.current.Load().Files); err != nil {
		return loaded{err: err}
	}
	cfg, err := s.Load()
	if err == nil {
		err = checkRereadable(cfg.Files) // the config may name new ones
	}
	if err != nil {
		return loaded{err: err}
	}
	next, err := s.prepare(cfg, s.current.Load())
	return loaded{next, s.fixedChanges(cfg), err}
}

// fixedChanges names the settings in which cfg differs from what is in use, and
// never their values: a URL may hold a password.
func (s *Service) fixedChanges(cfg *config.Config) (keys []string) {
	old, files := s.initial, s.files
	if !readsOnce(cfg.UpstreamCredentials) && !readsOnce(cfg.UpstreamCA) {
		if now, err := upstream.ReadFiles(cfg.UpstreamCredentials, cfg.UpstreamCA, cfg.SetupTimeout); err == nil {
			files = now
		}
	}
	for _, setting := range []struct {
		key  string
		same bool
	}{
		{"listen", cfg.Listen == old.Listen},
		{"admin", cfg.Admin == old.Admin},
		{"upstream", cfg.Upstream == old.Upstream},
		{"upstream_credentials", cfg.UpstreamCredentials == old.UpstreamCredentials && bytes.Equal(files.Credentials, s.files.Credentials)},
		{"upstream_ca", cfg.UpstreamCA == old.UpstreamCA && bytes.Equal(files.CA, s.files.CA)},
		{"upstream_timeout", cfg.UpstreamTimeout == old.UpstreamTimeout},
		{"no_proxy", cfg.NoProxy == old.NoProxy || cfg.NoProxy != nil && old.NoProxy != nil && *cfg.NoProxy == *old.NoProxy},
		{"log", cfg.Log == old.Log},
		{"quiet", cfg.Quiet == old.Quiet},
		{"verbose", cfg.Verbose == old.Verbose},
	} {
		if !setting.same {
			keys = append(keys, setting.key)
		}
	}
	return keys
}
