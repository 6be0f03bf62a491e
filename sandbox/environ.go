package sandbox

import (
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/envname"
)

const (
	activeVariable = "POSTERN_ACTIVE"
	noProxy        = "localhost,127.0.0.1,::1"
)

// environ returns the environment that os/exec would give the command.
func environ(c *Cmd, as *account.Account) []string {
	env := (&exec.Cmd{Env: c.Env, Dir: c.Dir}).Environ()
	if as != nil {
		env = (&exec.Cmd{Env: append(env, as.Environ()...)}).Environ() // which keeps the last of each name
	}
	return env
}

// setenv returns env with settings in place of any of the same names.
func setenv(env []string, settings ...string) []string {
	env = slices.Clone(env)
	for _, setting := range settings {
		env = slices.DeleteFunc(env, func(kv string) bool { return nameOf(kv) == nameOf(setting) })
		env = append(env, setting)
	}
	return env
}

// nameOf returns the name in NAME=value, in the spelling by which names are compared.
func nameOf(kv string) string {
	name, _, _ := strings.Cut(kv, "=")
	return envname.Fold(name)
}

// commandEnv points env at the proxy at door. The variables that named the outer
// proxy go, and with them its credentials.
func (r *run) commandEnv(mode Mode, door string) []string {
	env := slices.DeleteFunc(slices.Clone(r.env), func(kv string) bool {
		name := nameOf(kv)
		return name == activeVariable || mode != Off && (strings.HasPrefix(name, "POSTERN_") || isProxyVariable(name))
	})
	if mode != Off {
		for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"} {
			env = setenv(env, strings.ToLower(name)+"=http://"+door, name+"=http://"+door)
		}
		env = setenv(env, "no_proxy="+noProxy, "NO_PROXY="+noProxy)
		env = setenv(env, r.trustEnv...)
	}
	if mode == Seccomp {
		// The resolver files are the host's. These bring glibc's lookups over TCP,
		// and keep it from trying the host's search domains.
		options := strings.TrimSpace(getenv(env, "RES_OPTIONS") + " use-vc")
		env = setenv(env, "RES_OPTIONS="+options, "LOCALDOMAIN=.")
	}
	return append(env, activeVariable+"="+string(mode))
}

// isProxyVariable covers the standard names, and the tools' own that override them.
func isProxyVariable(name string) bool {
	name = strings.ToLower(name)
	for _, tool := range []string{"npm_config_", "yarn_", "pip_", "cargo_", "global_agent_", "docker_"} {
		if rest, ok := strings.CutPrefix(name, tool); ok && rest == "proxy" {
			return true
		} else if ok {
			name = rest
		}
	}
	return slices.Contains([]string{
		"http_proxy", "https_proxy", "all_proxy", "ftp_proxy", "socks_proxy", "grpc_proxy", "rsync_proxy", "no_proxy", "noproxy",
	}, name)
}

func getenv(env []string, name string) string {
	for _, kv := range slices.Backward(env) {
		if value, ok := envname.Value(kv, name); ok {
			return value
		}
	}
	return ""
}

// unset removes the variables whose names match a pattern.
func unset(env, patterns []string) ([]string, error) {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return nil, fmt.Errorf("--unset-env: %q is not a pattern such as NAME or AWS_*", pattern)
		}
		env = slices.DeleteFunc(env, func(kv string) bool {
			matched, _ := path.Match(envname.Fold(pattern), nameOf(kv))
			return matched
		})
	}
	return env, nil
}
