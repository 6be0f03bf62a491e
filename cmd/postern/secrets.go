package main

import (
	"os"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/sandbox"
)

// takeSecrets returns the secrets for a run, and blanks their values in what
// /proc shows of this process.
func takeSecrets(cfg *config.Config) (secrets []sandbox.Secret) {
	for _, s := range cfg.Secrets {
		secrets = append(secrets, sandbox.Secret{Name: s.Name, Hosts: s.Hosts})
	}
	if len(secrets) > 0 {
		values := map[string]string{}
		for _, s := range secrets {
			values[s.Name] = os.Getenv(s.Name)
		}
		concealSecrets(values)
	}
	return secrets
}
