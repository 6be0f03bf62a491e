package main

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/hostaddr"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [flags] DEST...",
		Short: "Say whether the rules allow each destination",
		Long: `Say whether the rules allow each destination, and by which rule. It looks nothing
up and connects nowhere. DEST is HOST:PORT, a URL, or HOST for port 443.
The exit status is 0 if all are allowed, and 1 otherwise.`,
		Example:               "  postern check --allow '*.github.com' api.github.com github.com:22",
		Args:                  cobra.MinimumNArgs(1),
		DisableFlagsInUseLine: true,
		RunE:                  check,
	}
	config.AddFlags(cmd.Flags(), config.Check)
	return cmd
}

func newList(cfg *config.Config) *allowlist.List {
	return allowlist.New(allowlist.Options{Allow: cfg.Allow, Deny: cfg.Deny, AllowPrivate: cfg.AllowPrivate, Unlisted: cfg.Audit, Own: hostaddr.Own})
}

func check(cmd *cobra.Command, args []string) error {
	cfg, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return err
	}
	cfg.Audit = false // the question is what the rules say
	list, code := newList(cfg), exitCode(0)
	for _, arg := range args {
		shown, decision := decide(list, arg)
		if decision.Allowed {
			fmt.Printf("allow %s (rule %s)\n", shown, event.Printable(decision.Rule.String()))
			continue
		}
		code = exitNo
		denial := event.Decision{Host: shown, Rule: decision.Rule.String(), Reason: string(decision.Reason), Needs: decision.Needs}
		fmt.Println("deny " + strings.TrimPrefix(denial.Explain(), "blocked "))
	}
	return code
}

func decide(list *allowlist.List, arg string) (shown string, decision allowlist.Decision) {
	hostport, udp := hostPortOf(arg)
	dest, err := allowlist.ParseDest(hostport)
	switch {
	case err != nil:
		return hostport, allowlist.Decision{Reason: allowlist.Malformed + allowlist.Reason(": "+err.Error())}
	case udp:
		return "udp://" + dest.String(), list.DecideDatagram(dest)
	}
	return dest.String(), list.Decide(dest)
}

// hostPortOf completes the short forms of a destination, and leaves what it
// cannot read for the rules to call malformed.
func hostPortOf(arg string) (hostport string, udp bool) {
	port := "443"
	if u, err := url.Parse(arg); err == nil && strings.Contains(arg, "://") {
		known := map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443", "ssh": "22"}
		arg, port, udp = u.Host, known[u.Scheme], u.Scheme == "udp"
	}
	switch {
	case !strings.Contains(arg, ":") || strings.HasSuffix(arg, "]"):
		return arg + ":" + port, udp
	case net.ParseIP(arg) != nil:
		return net.JoinHostPort(arg, port), udp
	}
	return arg, udp
}
