//go:build linux && guest

package inside

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
	"github.com/postern/postern/testenv/guest"
)

func TestMain(m *testing.M) {
	if !guest.Inside() {
		fmt.Fprintln(os.Stderr, "these tests change the kernel, and so run only in a guest")
		os.Exit(1)
	}
	testenv.Main(m)
}

// A caller is a way to start postern. The kernel's state is shared, so no test is parallel.
type caller struct {
	user testenv.User
	// wrapper is the command line in front of postern's.
	wrapper []string
}

var (
	root     = caller{user: testenv.Root}
	ordinary = caller{user: testenv.Ordinary}
)

func (c caller) postern(t *testing.T, args ...string) testenv.Result {
	t.Helper()
	argv := slices.Concat(c.wrapper, []string{testenv.Postern(t)}, args)
	return testenv.Run(t, c.user.Command(t, argv[0], argv[1:]...))
}

// wantEnforced demands a run in the mode that reaches an allowed origin, and a
// denied one neither by name nor by address. The client ignores the proxy variables.
func (c caller) wantEnforced(t *testing.T, mode string, flags ...string) {
	t.Helper()
	c.wantEnforcedOn(t, "curl --noproxy '*'", mode, flags...)
}

func (c caller) wantEnforcedOn(t *testing.T, client, mode string, flags ...string) {
	t.Helper()
	allowed := testenv.NewOrigin(t).HTTP(nil)
	denied := testenv.NewOrigin(t).HTTP(nil)
	script := `echo "$POSTERN_ACTIVE"; ` + client + ` -sf "$@"; echo ended`
	got := c.postern(t, slices.Concat([]string{"run", "--allow", allowed.Name}, flags,
		[]string{"--", "sh", "-c", script, "sh", "http://" + allowed.Name, "http://" + denied.Name, "http://" + denied.IPv4.String()})...)
	if want := mode + "\nhello from " + allowed.Name + "\nended\n"; got.Status != 0 || got.Stdout != want {
		t.Errorf("want %q, got %v", want, got)
	}
	if seen := append(denied.Seen(), testenv.Lookups(denied.Name)...); len(seen) > 0 {
		t.Errorf("the denied origin or its name server saw %q", seen)
	}
}

// wantRefused demands that run starts nothing, and gives the cause and the
// remedy. It returns all that run said.
func (c caller) wantRefused(t *testing.T, cause, remedy string, flags ...string) string {
	t.Helper()
	got := c.postern(t, slices.Concat([]string{"run"}, flags, []string{"--", "echo", "ran"})...)
	if got.Status != 125 || got.Stdout != "" {
		t.Errorf("want a refusal, got %v", got)
	}
	wantDiagnosis(t, got.Stderr, cause, remedy)
	return got.Stderr
}

// wantExplained demands the same words of run in the mode, and of doctor.
func (c caller) wantExplained(t *testing.T, mode, cause, remedy string) string {
	t.Helper()
	c.wantDoctor(t, cause, remedy)
	return c.wantRefused(t, cause, remedy, "--mode", mode)
}

func (c caller) wantDoctor(t *testing.T, cause, remedy string) string {
	t.Helper()
	said := c.postern(t, "doctor").Stdout
	wantDiagnosis(t, said, cause, remedy)
	return said
}

func wantDiagnosis(t *testing.T, said, cause, remedy string) {
	t.Helper()
	for lines := said; ; {
		var line string
		var found bool
		if _, lines, found = strings.Cut(lines, "cause: "); !found {
			t.Errorf("want the cause %q and then the remedy %q, got:\n%s", cause, remedy, said)
			return
		}
		line, lines, _ = strings.Cut(lines, "\n")
		if strings.Contains(line, cause) && strings.Contains(lines, remedy) {
			return
		}
	}
}

func wantContains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q is missing from:\n%s", part, text)
	}
}

// shell runs a script as root, and returns its output.
func shell(t *testing.T, script string) string {
	t.Helper()
	got := testenv.Run(t, testenv.Root.Command(t, "sh", "-ec", script))
	if got.Status != 0 {
		t.Fatalf("%s: %v", script, got)
	}
	return got.Stdout
}

func sysctlPath(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

// setSysctl changes a setting until the test ends.
func setSysctl(t *testing.T, name, value string) {
	t.Helper()
	old, err := os.ReadFile(sysctlPath(name))
	must(t, err)
	must(t, os.WriteFile(sysctlPath(name), []byte(value), 0))
	t.Cleanup(func() { must(t, os.WriteFile(sysctlPath(name), old, 0)) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
