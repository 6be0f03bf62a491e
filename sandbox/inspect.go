package sandbox

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/trust"
	"github.com/postern/postern/proxy"
)

// minHunted is the shortest secret that is looked for in other variables and in
// arguments. A shorter one would match by chance.
const minHunted = 8

// Secret is a value that the command uses and never holds. It sees a placeholder
// in the variable Name, and postern swaps the value into the headers of requests
// that go over verified TLS to Hosts. That grants no access to them.
type Secret struct {
	Name string
	// Value, if empty, is taken from the variable in [Cmd.Env].
	Value string
	// Hosts are rules such as "api.example.com" and "*.example.com:8443". The
	// port is 443 unless given.
	Hosts []string
}

// maxInspectedHosts bounds the names in the certificate of a run's CA.
const maxInspectedHosts = 50_000

// inspection is what a run needs to inspect TLS. The zero value inspects nothing.
type inspection struct {
	hosts   []string // that the authority is limited to
	ca      *tls.Certificate
	secrets []proxy.Secret
	bundles map[string]string
}

// inspectedHosts returns the hosts of the policy's request rules.
func inspectedHosts(p Policy) (hosts []string) {
	for _, texts := range [][]string{p.Allow, p.Deny} {
		for _, text := range texts {
			if !strings.ContainsAny(text, "/ \t") {
				continue
			}
			rule, _ := allowlist.ParseRule(text) // the policy has been checked
			if host, inspected := rule.Host(); inspected {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

// covers returns an error if the authority cannot sign for a new policy's hosts.
func (in *inspection) covers(p Policy) error {
	for _, host := range inspectedHosts(p) {
		if !slices.ContainsFunc(in.hosts, func(h string) bool { return host == h || strings.HasSuffix(host, "."+h) }) {
			return fmt.Errorf("%s cannot be inspected from now on: the run's CA is limited to the hosts that were inspected at its start", host)
		}
	}
	return nil
}

// prepareInspection does nothing, and costs nothing, unless a host is inspected.
func (r *run) prepareInspection() (err error) {
	in := &r.inspection
	in.hosts = inspectedHosts(r.cmd.Policy)
	secrets, env := slices.Clone(r.cmd.Secrets), []string(nil)
	if len(secrets) > 0 {
		env = environ(r.cmd, nil)
	}
	for i, s := range secrets {
		secrets[i].Value = cmp.Or(s.Value, getenv(env, s.Name))
	}
	// One value may hold another, and must be replaced whole.
	slices.SortStableFunc(secrets, func(a, b Secret) int { return len(b.Value) - len(a.Value) })
	for _, s := range secrets {
		if err := r.addSecret(s); err != nil {
			return fmt.Errorf("--secret %s: %w", s.Name, err)
		}
	}
	if len(in.hosts) == 0 {
		return nil
	}
	// The roots that origins are verified against are read before the command could change them.
	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		_, _ = x509.SystemCertPool()
	}()
	defer func() { <-loaded }()

	slices.Sort(in.hosts)
	in.hosts = slices.Compact(in.hosts)
	if len(in.hosts) > maxInspectedHosts {
		return fmt.Errorf("%d hosts have request rules or secrets, and one CA can name %d; use wildcards", len(in.hosts), maxInspectedHosts)
	}
	if in.ca, err = authority.New(in.hosts); err != nil {
		return fmt.Errorf("cannot make a CA: %w", err)
	}
	dir, err := makeTemp()
	if err == nil {
		err = cmp.Or(r.removeAtEnd(dir), os.Chmod(dir, 0o755))
	}
	var setup *trust.Setup
	if err == nil {
		setup, err = trust.Write(dir, in.ca.Leaf.Raw, func(name string) string { return getenv(r.env, name) })
	}
	if err != nil {
		return fmt.Errorf("cannot write the CA's certificate: %w", err)
	}
	in.bundles, r.trustEnv = setup.Files, setup.Env
	r.rules.AllowRead = append(r.rules.AllowRead, dir)
	return nil
}

func (r *run) addSecret(s Secret) error {
	value := s.Value
	holdsValue := func(rule string) bool { return len(value) >= minHunted && strings.Contains(rule, value) }
	switch {
	case s.Name == "" || strings.ContainsAny(s.Name, "=\x00") || len(s.Hosts) == 0:
		return errors.New("write NAME=HOST[,HOST]")
	case strings.HasPrefix(s.Name, "POSTERN_") || isProxyVariable(s.Name):
		return errors.New("the command never gets this variable; use another name")
	case slices.ContainsFunc(slices.Concat(r.cmd.Policy.Allow, r.cmd.Policy.Deny, s.Hosts), holdsValue):
		return errors.New("its value stands in a rule or among its hosts, which are not kept secret")
	case value == "":
		return errors.New("the variable is empty or not set")
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("its value holds a line break or control character, so it cannot go in a header")
	}
	var rules []allowlist.Rule
	for _, text := range s.Hosts {
		if _, err := allowlist.ParseRule(text + ":443"); err == nil {
			text += ":443"
		}
		rule, err := allowlist.ParseRule(text)
		host, hasPath := rule.Host()
		if err != nil || host == "" || hasPath || strings.Contains(text, "://") && !strings.HasPrefix(text, "https://") {
			// Not quoted: a user may have put the value itself here.
			return errors.New("after the = come hosts, such as api.example.com; the value comes from the variable")
		}
		rules, r.inspection.hosts = append(rules, rule), append(r.inspection.hosts, host)
	}

	secret := proxy.Secret{Placeholder: "postern_" + rand.Text(), Value: value, Hosts: allowlist.New(allowlist.Options{Allow: rules})}
	if i := slices.IndexFunc(r.inspection.secrets, func(other proxy.Secret) bool { return other.Value == value }); i >= 0 {
		secret.Placeholder = r.inspection.secrets[i].Placeholder
	}
	r.inspection.secrets = append(r.inspection.secrets, secret)
	if len(value) >= minHunted {
		for _, list := range [][]string{r.env, r.args[1:]} {
			for i := range list {
				list[i] = strings.ReplaceAll(list[i], value, secret.Placeholder)
			}
		}
	}
	r.env = setenv(r.env, s.Name+"="+secret.Placeholder)
	return nil
}

// makeTemp returns the real path of a new directory, even if TMPDIR is of no use.
func makeTemp() (dir string, err error) {
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		if parent, err = filepath.EvalSymlinks(parent); err == nil {
			if dir, err = os.MkdirTemp(parent, "postern-"); err == nil {
				return filepath.Abs(dir)
			}
		}
	}
	return "", err
}
