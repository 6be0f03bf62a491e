//go:build linux

package conformance

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/testenv"
)

func (s setup) learn(t *testing.T, list string, flags []string, command ...string) testenv.Result {
	t.Helper()
	argv := s.argv(t, append([]string{"-o", list}, flags...), command...)
	argv[1] = "learn"
	return testenv.Run(t, s.user.Command(t, argv[0], argv[1:]...))
}

// wantListed demands that a list holds these rules and no others, sorted.
func wantListed(t *testing.T, list string, want ...string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(readFile(t, list)) {
		rule, _, _ := strings.Cut(line, "#")
		got = append(got, strings.Fields(rule)...)
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("want the rules %q, got:\n%s", want, readFile(t, list))
	}
}

func TestLearnedListPasses(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		web, looked := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t)
		git := testenv.NewOrigin(t)
		const script = `curl -sS "https://$0/"; curl -sS --noproxy '*' "http://$1/"; getent ahostsv4 "$2" >/dev/null; git ls-remote "$3" >/dev/null`
		command := []string{"sh", "-ec", script, web.Name, web.IPv4.String(), looked.Name, git.GitOverSSH()}
		list, output := tempPath(t, "hosts.txt"), hello(web)+hello(web)

		got := s.learn(t, list, nil, command...)
		wantResult(t, got, 0, output)
		wantContains(t, got.Stderr, "added 4 rules", "2 marked for review")
		wantListed(t, list, web.Name, web.IPv4.String(), looked.Name, git.Name+":22")
		wantClean(t, s.run(t, []string{"--allow-file", list, "--fail-on-deny"}, command...), output)

		first := readFile(t, list)
		wantContains(t, s.learn(t, list, nil, command...).Stderr, "no new rules")
		if second := readFile(t, list); second != first {
			t.Errorf("a second run changed the list:\n%s", second)
		}
	})
}

func TestLearnLeavesDenialsForReview(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		denied, private := testenv.NewOrigin(t).HTTP(nil), testenv.NewName(t, netip.MustParseAddr("10.1.2.3"))
		command := []string{"sh", "-c", `for host; do curl -sf --noproxy '*' "https://$host/"; done; exit 3`, "sh", denied.Name, private}
		list, flags := tempPath(t, "hosts.txt"), []string{"--deny", denied.Name}

		got := s.learn(t, list, flags, command...)
		wantResult(t, got, 3, "")
		wantContains(t, got.Stderr, "is not learned", "the command failed (status 3)")
		wantListed(t, list)
		first := readFile(t, list)
		wantContains(t, first, "# not learned: "+denied.Name, "# not learned: "+private+":443")
		wantUntouched(t, denied)

		s.learn(t, list, flags, command...)
		if second := readFile(t, list); second != first {
			t.Errorf("a second run changed the list:\n%s", second)
		}
	})
}

func TestLearnOutlivesItsCommand(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		o, list := testenv.NewOrigin(t).HTTP(nil), tempPath(t, "hosts.txt")
		got := s.learn(t, list, nil, "sh", "-c", `curl -sS "https://$0/"; echo '*' >"$1"; kill -TERM $$`, o.Name, list)
		if got.Signal != syscall.SIGTERM {
			t.Errorf("want death by SIGTERM, got %v", got)
		}
		wantContains(t, got.Stderr, "those changes are discarded")
		wantListed(t, list, o.Name)
	})
}

func TestLearnRespectsTheListsOwner(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	o, list := testenv.NewOrigin(t).HTTP(nil), writeFile(t, tempPath(t, "hosts.txt"), "")
	wantFailure(t, setup{user: testenv.Ordinary}.learn(t, list, nil, "echo", "ran"), "permission denied")

	must(t, os.Chown(list, int(testenv.Ordinary), int(testenv.Ordinary)))
	setup{user: testenv.Root}.learn(t, list, nil, probe(t), "get", "http://"+o.Name)
	wantListed(t, list, o.Name)
	info, err := os.Stat(list)
	must(t, err)
	if uid := info.Sys().(*syscall.Stat_t).Uid; uid != uint32(testenv.Ordinary) {
		t.Errorf("the list now belongs to uid %d", uid)
	}
}
