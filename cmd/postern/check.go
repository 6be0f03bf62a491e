package main

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/policy/ruletext"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [flags] DEST...",
		Short: "Say whether the rules allow each destination",
		Long: `Say whether the rules allow each destination, and by which rule. It looks nothing
up and connects nowhere. DEST is HOST:PORT, a URL, HOST for port 443, or a request
such as 'POST https://example.com/path'.
The exit status is 0 if all are allowed, and 1 otherwise.`,
		Example:               "  postern check --allow '*.github.com' api.github.com github.com:22",
		Args:                  cobra.MinimumNArgs(1),
		DisableFlagsInUseLine: true,
		RunE:                  check,
	}
	config.AddFlags(cmd.Flags(), config.Check)
	return cmd
}

func check(cmd *cobra.Command, args []string) error {
	cfg, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return err
	}
	cfg.Audit = false // the question is what the rules say
	list := cfg.List()
	code := exitCode(0)
	for _, arg := range args {
		shown, decision := decide(list, arg)
		if decision.Allowed {
			fmt.Printf("allow %s (rule %s)\n", event.Printable(shown), event.Printable(decision.Rule.String()))
			continue
		}
		code = exitNo
		denial := event.Decision{Host: shown, Rule: decision.Rule.String(), Reason: string(decision.Reason), Needs: decision.Needs}
		fmt.Println("deny " + strings.TrimPrefix(denial.Explain(), "blocked "))
	}
	return code
}

func decide(list *allowlist.List, arg string) (shown string, decision allowlist.Decision) {
	method, target, path := splitRequest(arg)
	hostport, udp := hostPortOf(target)
	dest, err := allowlist.ParseDest(hostport)
	switch {
	case err != nil:
		return hostport, allowlist.Decision{Reason: allowlist.Malformed + allowlist.Reason(": "+err.Error())}
	case udp:
		return "udp://" + dest.String(), list.DecideDatagram(dest)
	case method != "" || path != "" && list.Inspects(dest):
		method = cmp.Or(method, "GET")
		path = cmp.Or(path, "/")
		return method + " " + dest.String() + path, list.DecideRequest(dest, method, path)
	case list.Inspects(dest) && list.Decide(dest).Allowed:
		return dest.String() + " for some requests only", list.Decide(dest)
	}
	return dest.String(), list.Decide(dest)
}

// splitRequest takes "[METHOD ]TARGET[/PATH]" apart. The path stays as it would be sent.
func splitRequest(arg string) (method, target, path string) {
	if words := strings.Fields(arg); len(words) == 2 && ruletext.IsMethod(words[0]) {
		method, arg = words[0], words[1]
	}
	arg, _, _ = strings.Cut(arg, "#")
	arg, _, _ = strings.Cut(arg, "?")
	target, path = ruletext.CutPath(arg)
	return method, target, path
}

// hostPortOf completes the short forms of a destination, and leaves what it
// cannot read for the rules to call malformed.
func hostPortOf(arg string) (hostport string, udp bool) {
	port := "443"
	if u, err := url.Parse(arg); err == nil && strings.Contains(arg, "://") {
		known := map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443", "ssh": "22"}
		arg = u.Host
		port = known[u.Scheme]
		udp = u.Scheme == "udp"
	}
	switch {
	case !strings.Contains(arg, ":") || strings.HasSuffix(arg, "]"):
		return arg + ":" + port, udp
	case net.ParseIP(arg) != nil:
		return net.JoinHostPort(arg, port), udp
	}
	return arg, udp
}
