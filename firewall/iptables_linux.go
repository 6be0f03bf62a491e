package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/coreos/go-iptables/iptables"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/command/program"
)

// IPTables installs the capture with iptables and ip6tables, found on path, and
// reads it back. Where the default back end fails, as on a kernel without
// nftables, it tries the legacy one. While it runs, the process's environment is
// replaced by the one for those programs.
//
// It has no timeout of its own: postern ends the init process at the set-up deadline.
func (c Capture) IPTables(path string) error {
	// The legacy back end needs a file to lock, and /run/xtables.lock is root's.
	// The namespace serves, and no process outside it holds that lock.
	defer replaceEnv("PATH="+path, "XTABLES_LOCKFILE=/proc/self/ns/net", "LC_ALL=C")()

	var group errgroup.Group
	for _, f := range c.Families {
		group.Go(func() error {
			name := "ip6tables"
			if f.Own.Is4() {
				name = "iptables"
			}
			tables := c.tables(f)
			b := &backEnd{name: name, path: path}
			if err := b.install(tables); err != nil {
				b = &backEnd{name: name + "-legacy", path: path}
				if legacyErr := b.install(tables); legacyErr != nil {
					return bothFailed(err, legacyErr)
				}
			}
			return b.check(tables)
		})
	}
	return group.Wait()
}

// envMu is held while the environment is replaced.
var envMu sync.Mutex

// replaceEnv makes env the whole environment of this process until undo is called.
// go-iptables has no other way to set that of the programs that it starts.
func replaceEnv(env ...string) (undo func()) {
	set := func(env []string) {
		os.Clearenv()
		for _, variable := range env {
			name, value, _ := strings.Cut(variable, "=")
			_ = os.Setenv(name, value) // it fails only for a name that nothing could look up
		}
	}
	envMu.Lock()
	saved := os.Environ()
	set(env)
	return func() {
		set(saved)
		envMu.Unlock()
	}
}

// bothFailed joins the errors of the two back ends, since either may name a module
// to load. A back end that is not installed is left out, unless both are missing.
func bothFailed(err, legacyErr error) error {
	if errors.Is(legacyErr, program.ErrMissing) {
		return err
	}
	if errors.Is(err, program.ErrMissing) {
		return legacyErr
	}
	return fmt.Errorf("%w; %w", err, legacyErr)
}

// backEnd is one of the iptables programs, such as ip6tables or iptables-legacy.
type backEnd struct {
	name   string
	path   string             // where to look for it
	client *iptables.IPTables // set by find
}

// install sets the tables, or else takes back those that it did set.
func (b *backEnd) install(tables []*table) error {
	// Each of the two waits for a program, so they run side by side.
	found := make(chan error, 1)
	go func() { found <- b.find() }()
	restoreErr := b.restore(tables)
	findErr := <-found
	if restoreErr != nil && findErr == nil {
		b.remove(tables)
	}
	// Only restore keeps the program's own words, which name the cause.
	return cmp.Or(restoreErr, findErr)
}

// find gives go-iptables a full path, since its own search would miss /usr/sbin
// for an ordinary user.
func (b *backEnd) find() error {
	file, err := program.FindHelper(b.name, b.path)
	if err != nil {
		return err
	}
	if b.client, err = iptables.New(iptables.Path(file)); err != nil {
		return fmt.Errorf("%s: %w", b.name, err)
	}
	return nil
}

// restore sets all the rules with one process. go-iptables would start one for each.
func (b *backEnd) restore(tables []*table) error {
	name := b.name + "-restore"
	file, err := program.FindHelper(name, b.path)
	if err != nil {
		return err
	}
	cmd := exec.Command(file)
	cmd.Stdin = strings.NewReader(script(tables))
	_, err = cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%s: %s", name, cmp.Or(complaint(string(exit.Stderr)), exit.Error()))
	}
	return err
}

// check lists each chain, and compares it with the rules that were set.
func (b *backEnd) check(tables []*table) error {
	for _, t := range tables {
		var listed []string
		for _, chain := range t.chains() {
			rules, err := b.client.List(t.name, chain)
			if err != nil {
				return fmt.Errorf("%s: %s", b.name, complaint(err.Error()))
			}
			listed = append(listed, rules...)
		}
		if !slices.Equal(outline(listed), outline(t.rules)) {
			return fmt.Errorf("%s: the %s table does not hold the rules that were set", b.name, t.name)
		}
	}
	return nil
}

// remove empties the tables that a failed restore had committed, which would
// otherwise apply beside those of the next attempt. They were committed in order,
// so it stops at the first that is empty or that the kernel lacks. An error is not
// reported: what stays behind cannot let out a packet that the next rules drop.
func (b *backEnd) remove(tables []*table) {
	for _, t := range tables {
		for _, chain := range t.chains() {
			rules, err := b.client.List(t.name, chain)
			if err != nil || len(outline(rules)) == 0 {
				return
			}
			_ = b.client.ClearChain(t.name, chain)
			_ = b.client.ChangePolicy(t.name, chain, "ACCEPT")
		}
	}
}

// outline reduces rules to their chains and targets, which every version of
// iptables prints alike.
func outline(rules []string) (steps []string) {
	for _, rule := range rules {
		words := strings.Fields(rule)
		if jump := slices.Index(words, "-j"); jump > 1 && jump+1 < len(words) {
			steps = append(steps, words[1]+" "+words[jump+1])
		} else if len(words) == 3 && words[0] == "-P" && words[2] != "ACCEPT" {
			steps = append(steps, rule)
		}
	}
	return steps
}

// complaint returns the first line that iptables itself printed. The legacy back end
// may run modprobe before that, which in a user namespace fails whatever the cause.
func complaint(stderr string) string {
	for line := range strings.Lines(stderr) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "modprobe:") {
			return line
		}
	}
	return ""
}
