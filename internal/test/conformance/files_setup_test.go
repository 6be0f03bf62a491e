//go:build linux

package conformance

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// verbs lets a script say what it expects. It prints only what goes otherwise.
const verbs = `
can() { out=$(eval "$1" 2>&1) || echo "refused: $1: $out"; }
cannot() { if (eval "$1") >/dev/null 2>&1; then echo "allowed: $1"; fi; }
`

// A site is a tree that belongs to the user, so that only a rule can refuse:
// the working directory work, and beside it home, tmp and out.
type site struct {
	setup
	t    *testing.T
	root string
}

// newSite runs script in the working directory, unconfined.
func newSite(t *testing.T, s setup, script string) *site {
	t.Helper()
	w := &site{s, t, tempPath(t, "site")}
	wantClean(t, testenv.Run(t, s.user.Command(t, "sh", "-ec", `mkdir "$0"; cd "$0"; mkdir work home tmp out; echo old >out/file`, w.root)), "")
	w.onHost(script)
	return w
}

// eachMounting is like each for the modes that can make exceptions.
func eachMounting(t *testing.T, test func(*testing.T, setup)) {
	t.Parallel()
	for _, mode := range []string{"netns", "slirp"} {
		t.Run(mode, func(t *testing.T) { eachUser(t, mode, test) })
	}
}

func (w *site) path(name string) string { return filepath.Join(w.root, name) }

func (w *site) enter(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = w.path("work")
	return withEnv(cmd, "HOME="+w.path("home"), "TMPDIR="+w.path("tmp"),
		"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@a.test", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@a.test")
}

func (w *site) onHost(script string) {
	w.t.Helper()
	if got := testenv.Run(w.t, w.enter(w.user.Command(w.t, "sh", "-ec", script))); got.Status != 0 {
		w.t.Fatalf("on the host: %s\n%v", script, got)
	}
}

// confined returns the command for a script. flags are split at spaces.
func (w *site) confined(flags, script string) *exec.Cmd {
	return w.enter(w.command(w.t, strings.Fields(flags), "sh", "-c", verbs+script+"\necho ran"))
}

// check demands that the script runs to its end as it expects.
func (w *site) check(flags, script string, env ...string) {
	w.t.Helper()
	wantClean(w.t, testenv.Run(w.t, withEnv(w.confined(flags, script), env...)), "ran\n")
}

// holds is check for a script after which the site must be as it was.
func (w *site) holds(flags, script string, env ...string) {
	w.t.Helper()
	defer w.unchanged()()
	w.check(flags, script, env...)
}

// refuses demands exit 125, and that nothing is left behind.
func (w *site) refuses(flags string, mentions ...string) testenv.Result {
	w.t.Helper()
	defer w.unchanged()()
	got := testenv.Run(w.t, w.confined(flags, ""))
	wantFailure(w.t, got, mentions...)
	return got
}

// pause starts a script, and returns when it has said so. resume runs the rest.
func (w *site) pause(flags, rest string) (d *dialogue, resume func()) {
	w.t.Helper()
	d = converse(w.t, w.confined(flags, `echo ready; read line; printf '<%s>' "$(`+rest+"\n)\""))
	d.expect("ready\n")
	return d, func() {
		w.t.Helper()
		d.say("\n")
		d.expect("<>ran\n")
		wantResult(w.t, d.wait(), 0, "")
	}
}

// state returns the mode and contents of all in the site.
func (w *site) state() map[string]string {
	state := map[string]string{}
	_ = filepath.WalkDir(w.root, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			text, _ := os.Readlink(path)
			if info.Mode().IsRegular() {
				data, _ := os.ReadFile(path)
				text = string(data)
			}
			state[path] = info.Mode().String() + " " + text
		}
		return nil
	})
	return state
}

// unchanged returns a function that compares the site with how it is now.
func (w *site) unchanged() func() {
	before := w.state()
	return func() {
		w.t.Helper()
		after := w.state()
		all := maps.Clone(before)
		maps.Copy(all, after)
		for path := range all {
			if before[path] != after[path] {
				w.t.Errorf("%s was %q, and is %q", path, before[path], after[path])
			}
		}
	}
}
