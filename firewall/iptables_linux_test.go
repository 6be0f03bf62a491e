package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/command/program"
)

func span(prefix string, first, last uint16, allowed bool) Span {
	return Span{Prefix: netip.MustParsePrefix(prefix), First: first, Last: last, Allowed: allowed}
}

var (
	family4 = Family{Own: netip.MustParseAddr("192.0.0.8"), Port: 1001, Spare: 1002, Bridged: 1003}
	family6 = Family{Own: netip.MustParseAddr("fd00::8"), Port: 1001, Spare: 1002, Bridged: 1003}
)

func TestIPTablesRules(t *testing.T) {
	listed := []Span{span("203.0.113.9/32", 1, 65535, false), span("203.0.113.0/24", 443, 443, true)}
	for _, r := range []struct {
		name    string
		capture Capture
		family  Family
		want    string
	}{
		{"IPv6 takes no IPv4 span", Capture{Listed: listed}, family6, `*filter
-P OUTPUT DROP
-A OUTPUT -d ::1/128 -j ACCEPT
-A OUTPUT -d fd00::8/128 -j ACCEPT
-A OUTPUT -p ipv6-icmp -m icmp6 --icmpv6-type 136 -j ACCEPT
COMMIT
*nat
-A OUTPUT -d ::1/128 -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
-A OUTPUT -d ::1/128 -j ACCEPT
-A OUTPUT -d fd00::8/128 -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
-A OUTPUT -d fd00::8/128 -j ACCEPT
-A OUTPUT -p tcp -j REDIRECT --to-ports 1002
-A OUTPUT -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
COMMIT
*mangle
-A POSTROUTING -d ::1/128 ! -o lo -j DROP
-A POSTROUTING -d fd00::8/128 ! -o lo -j DROP
COMMIT
`},
		{"everything", Capture{
			Listed:    listed,
			Bridged:   []Span{span("127.0.0.1/32", 3000, 3999, true)},
			Datagrams: []Span{span("198.51.100.1/32", 1, 100, false), span("198.51.100.0/24", 53, 53, true), span("198.51.100.0/24", 123, 123, true)},
			Report:    true,
			Untracked: true,
		}, family4, `*raw
-A OUTPUT -p tcp -m tcp --sport 1001 -j ACCEPT
-A OUTPUT -p tcp -m tcp --dport 1001 -j ACCEPT
-A OUTPUT -p tcp -m tcp --sport 1002 -j ACCEPT
-A OUTPUT -p tcp -m tcp --dport 1002 -j ACCEPT
-A OUTPUT -p udp -m udp --sport 53 -j ACCEPT
-A OUTPUT -p udp -m udp --dport 53 -j ACCEPT
-A OUTPUT -d 127.0.0.0/8 -p tcp -j CT --notrack
-A OUTPUT -d 127.0.0.0/8 -p udp -j CT --notrack
-A OUTPUT -d 192.0.0.8/32 -p tcp -j CT --notrack
-A OUTPUT -d 192.0.0.8/32 -p udp -j CT --notrack
COMMIT
*filter
-P OUTPUT DROP
-A OUTPUT -d 127.0.0.0/8 -j ACCEPT
-A OUTPUT -d 192.0.0.8/32 -j ACCEPT
-A OUTPUT -d 198.51.100.1/32 -p udp -m udp --dport 1:100 -j NFLOG --nflog-group 1
-A OUTPUT -d 198.51.100.1/32 -p udp -m udp --dport 1:100 -j DROP
-A OUTPUT -d 198.51.100.0/24 -p udp -m udp --dport 53:53 -j ACCEPT
-A OUTPUT -d 198.51.100.0/24 -p udp -m udp --dport 123:123 -j ACCEPT
-A OUTPUT -p udp -j NFLOG --nflog-group 1
COMMIT
*nat
-A OUTPUT -d 127.0.0.0/8 -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
-A OUTPUT -d 127.0.0.0/8 -j ACCEPT
-A OUTPUT -d 192.0.0.8/32 -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
-A OUTPUT -d 192.0.0.8/32 -j ACCEPT
-A OUTPUT -d 203.0.113.9/32 -p tcp -m tcp --dport 1:65535 -j NFLOG --nflog-group 1
-A OUTPUT -d 203.0.113.9/32 -p tcp -m tcp --dport 1:65535 -j REDIRECT --to-ports 1002
-A OUTPUT -d 203.0.113.0/24 -p tcp -m tcp --dport 443:443 -j REDIRECT --to-ports 1001
-A OUTPUT -p tcp -j NFLOG --nflog-group 1
-A OUTPUT -p tcp -j REDIRECT --to-ports 1002
-A OUTPUT -d 198.51.100.1/32 -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
-A OUTPUT -d 198.51.100.0/24 -j ACCEPT
-A OUTPUT -p udp -m udp --dport 53 -j REDIRECT --to-ports 53
COMMIT
*mangle
-A PREROUTING -p tcp -m socket --transparent -j TPROXY --on-port 1003 --on-ip 127.0.0.1
-A PREROUTING -m socket --nowildcard -j ACCEPT
-A PREROUTING -d 127.0.0.1/32 -p tcp -m tcp --dport 3000:3999 -j TPROXY --on-port 1003 --on-ip 127.0.0.1
-A POSTROUTING -d 127.0.0.0/8 ! -o lo -j DROP
-A POSTROUTING -d 192.0.0.8/32 ! -o lo -j DROP
COMMIT
`},
	} {
		if got := script(r.capture.tables(r.family)); got != r.want {
			t.Errorf("%s: got\n%swant\n%s", r.name, got, r.want)
		}
	}
}

func TestOutline(t *testing.T) {
	got := outline([]string{"-P INPUT ACCEPT", "-P OUTPUT DROP", "-N other", "", "-A OUTPUT -p tcp -j REDIRECT --to-ports 1"})
	if want := []string{"-P OUTPUT DROP", "OUTPUT REDIRECT"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBothFailed(t *testing.T) {
	missing := func(name string) error { return fmt.Errorf("%s %w", name, program.ErrMissing) }
	for _, r := range []struct {
		err, legacyErr error
		want           string
	}{
		{errors.New("a"), errors.New("b"), "a; b"},
		{errors.New("a"), missing("b"), "a"},
		{missing("a"), errors.New("b"), "b"},
		{missing("a"), missing("b"), "a is not installed"},
	} {
		if got := bothFailed(r.err, r.legacyErr).Error(); got != r.want {
			t.Errorf("got %q, want %q", got, r.want)
		}
	}
}

// fakePrograms returns a directory in which each name runs its shell script.
func fakePrograms(t *testing.T, scripts map[string]string) string {
	dir := t.TempDir()
	for name, script := range scripts {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	return dir
}

func TestIPTablesErrorHasTheProgramsWords(t *testing.T) {
	const (
		noNFTables = "echo 'Failed to initialize nft' >&2; exit 1"
		noTable    = "printf 'modprobe: FATAL\\nunable to initialize table\\n\\nTry -h\\n' >&2; exit 2"
	)
	err := Capture{Families: []Family{family4}}.IPTables(fakePrograms(t, map[string]string{
		"iptables": noNFTables, "iptables-restore": noNFTables, "iptables-legacy": noTable, "iptables-legacy-restore": noTable,
	}))
	const want = "iptables-restore: Failed to initialize nft; iptables-legacy-restore: unable to initialize table"
	if err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestIPTablesGetsItsOwnEnvironment(t *testing.T) {
	t.Setenv("LD_LIBRARY_PATH", "/nonexistent")
	before := os.Environ()
	const record = `echo "$LD_LIBRARY_PATH,$LC_ALL,$XTABLES_LOCKFILE" >>"$0.env"; echo v1.8.9`
	dir := fakePrograms(t, map[string]string{"iptables": record, "iptables-restore": record})
	err := Capture{Families: []Family{family4}}.IPTables(dir)
	if err == nil || err.Error() != "iptables: the filter table does not hold the rules that were set" {
		t.Errorf("with nothing listed, got %v", err)
	}
	for name, runs := range map[string]int{"iptables": 2, "iptables-restore": 1} {
		got, err := os.ReadFile(filepath.Join(dir, name+".env"))
		must(t, err)
		if string(got) != strings.Repeat(",C,/proc/self/ns/net\n", runs) {
			t.Errorf("%s saw %q", name, got)
		}
	}
	if !slices.Equal(os.Environ(), before) {
		t.Error("the environment was not put back")
	}
}
