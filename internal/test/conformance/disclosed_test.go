//go:build linux

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

func reportOn(t *testing.T, log string, flags ...string) string {
	t.Helper()
	got := testenv.Run(t, testenv.Root.Command(t, testenv.Postern(t), append([]string{"report", log}, flags...)...))
	wantResult(t, got, 0, got.Stdout)
	return got.Stdout
}

func TestAnAllowedWayOutIsNamedEverywhere(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		const path = "/run/docker.sock"
		echo(listenUnix(t, path))
		log := tempPath(t, "log")
		in := s.enter(t, "--allow-socket", path, "--log", log, "--quiet")
		in.wantEchoAt(t, "unix", path)
		wantContains(t, in.leave().Stderr, "postern: "+path+" is a way out", "a container engine")
		wantContains(t, readFile(t, log), `"ways_out":[{"path":"/run/docker.sock","service":"a container engine"}]`)
		for _, format := range []string{"text", "markdown", "html"} {
			report := reportOn(t, log, "--format", format)
			wantContains(t, report, "An allowed socket was a way out", "with a way out through")
			wantAbsent(t, report, "Nothing was denied")
		}
		wantContains(t, reportOn(t, log, "--format", "json"), `"ways_out"`, `"runs_with_a_way_out": 1`)
	})
}

func TestWaysOutAreRecognised(t *testing.T) {
	t.Parallel()
	testenv.PrivateMounts(t)
	dir := testenv.TempDir(t)
	for _, path := range append([]string{dir + "/e.sock", dir + "/app/db.sock", dir + "/tmux-1500/default"}, wellKnown...) {
		listenUnix(t, path)
	}
	must(t, os.Symlink("/run/docker.sock", dir+"/link"))
	must(t, os.Mkdir("/run/buildkit", 0o755))
	for _, c := range []struct{ allowed, variable, says string }{
		{allowed: "/run/podman/podman.sock", says: "a container engine"},
		{allowed: "/run/dbus/system_bus_socket", says: "D-Bus"},
		{allowed: "/run/systemd/private", says: "systemd"},
		{allowed: "/run/systemd/resolve", says: "a name resolver"},
		{allowed: "/run/buildkit", says: "a container engine"},
		{allowed: "/run", says: "D-Bus"},
		{allowed: dir + "/link", says: "a container engine"},
		{allowed: dir + "/tmux-1500/default", says: "a terminal multiplexer"},
		{allowed: dir + "/e.sock", variable: "DOCKER_HOST=unix://" + dir + "/e.sock", says: "a container engine"},
		{allowed: dir + "/app", variable: "SSH_AUTH_SOCK=/run/docker.sock", says: "a container engine"},
		{allowed: dir + "/app", variable: "SSH_AUTH_SOCK=" + dir + "/e.sock"},
		{allowed: dir + "/app/db.sock"},
	} {
		cmd := setup{user: testenv.Ordinary}.command(t, []string{"--allow-socket", c.allowed}, "echo", "ran")
		got := testenv.Run(t, withEnv(cmd, strings.Fields(c.variable)...))
		wantResult(t, got, 0, "ran\n")
		if c.says == "" {
			wantAbsent(t, got.Stderr, "way out")
		} else {
			wantContains(t, got.Stderr, "is a way out", c.says)
		}
	}
}

func TestTheLogHasTheStatusThatPosternExitsWith(t *testing.T) {
	t.Parallel()
	o := testenv.NewOrigin(t).HTTP(nil)
	const settings = `{"network":{"allowedDomains":[],"deniedDomains":[]},"filesystem":{"denyRead":[],"allowWrite":[],"denyWrite":[]}}`
	for status, args := range map[int][]string{
		77:  {"run", "--fail-on-deny", "--", "sh", "-c", "curl -s https://" + o.Name + "; true"},
		125: {"learn", "-o", "lists/hosts", "--", "rm", "-r", "lists"},
		4:   {"srt", "--settings", writeFile(t, tempPath(t, "srt.json"), settings), "-c", "exit 4"},
	} {
		log := tempPath(t, "log")
		cmd := withEnv(testenv.Root.Command(t, testenv.Postern(t), args...), "POSTERN_LOG="+log)
		must(t, os.Mkdir(cmd.Dir+"/lists", 0o755))
		wantResult(t, testenv.Run(t, cmd), status, "")
		events := readLog(t, log)
		if last := events[len(events)-1]; last.Event != "exit" || *last.Status != status {
			t.Errorf("%s ended in %d, and logged:\n%s", args[0], status, readFile(t, log))
		}
	}
	wantUnknown(t, o)
}

const passwordWarning = "postern: the command can read the outer proxy's password"

// passwordFile returns flags for an outer proxy, less the credentials, and the file that holds those.
func passwordFile(t *testing.T) (flags []string, file string) {
	outer := testenv.NewProxy(t, testenv.ProxyConfig{User: "me", Password: "hunter2"})
	return []string{"--upstream", outer.Addr, "--quiet"}, writeFile(t, tempPath(t, "login"), "me:hunter2\n")
}

// wantHiddenOrNamed demands the warning exactly if the command printed the password.
func wantHiddenOrNamed(t *testing.T, got testenv.Result, readable bool) {
	t.Helper()
	wantContains(t, got.Stdout, "ran")
	if strings.Contains(got.Stdout, "hunter2") != readable || strings.Contains(got.Stderr, passwordWarning) != readable {
		t.Errorf("want the password readable, and a warning: %v; got %v", readable, got)
	}
	wantAbsent(t, got.Stderr, "hunter2")
}

func TestTheCredentialsFileIsHiddenOrNamed(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		flags, file := passwordFile(t)
		run := func(name, script string, prepare func(*os.File) (stdin, third *os.File)) testenv.Result {
			cmd := s.command(t, append(flags, "--upstream-credentials", name), "sh", "-c", script+"; echo ran")
			cmd.Dir = filepath.Dir(file)
			if prepare != nil {
				opened, err := os.Open(file)
				must(t, err)
				defer opened.Close()
				stdin, third := prepare(opened)
				if stdin != nil {
					cmd.Stdin = stdin
				}
				cmd.ExtraFiles = []*os.File{third}
			}
			return testenv.Run(t, cmd)
		}
		wantHiddenOrNamed(t, run(file, "cat login", nil), !s.hasNamespace())
		wantHiddenOrNamed(t, run("login", "cat login", nil), !s.hasNamespace())
		wantHiddenOrNamed(t, run("/dev/stdin", "cat", func(f *os.File) (_, _ *os.File) { return f, nil }), true)
		wantAbsent(t, run("/dev/fd/3", "cat <&3", func(f *os.File) (_, _ *os.File) { return nil, f }).Stdout, "hunter2")
		must(t, os.Link(file, file+"2"))
		wantHiddenOrNamed(t, run(file, "cat login2", nil), true)
	})
}

func TestCredentialsThatCannotBeReadNeedNoWarning(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	flags, file := passwordFile(t)
	must(t, os.Chmod(file, 0o600))
	flags = append(flags, "--upstream-credentials", file, "--user", "user")
	wantHiddenOrNamed(t, setup{"seccomp", testenv.Root}.run(t, flags, "sh", "-c", "cat "+file+"; echo ran"), false)
}

func TestTheCredentialsFileIsHiddenBehindABindMount(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		flags, file := passwordFile(t)
		must(t, os.Mkdir("/run/again", 0o755))
		must(t, unix.Mount(filepath.Dir(file), "/run/again", "", unix.MS_BIND, ""))
		wantHiddenOrNamed(t, s.run(t, append(flags, "--upstream-credentials", file), "sh", "-c", "cat /run/again/login && echo ran"), false)
	})
}

func TestAPasswordInAConfigIsNamed(t *testing.T) {
	t.Parallel()
	s := setup{user: testenv.Ordinary}
	config := writeFile(t, tempPath(t, "postern.yaml"), "upstream: http://me:hunter2@127.0.0.1:9\n")
	wantHiddenOrNamed(t, s.run(t, []string{"--config", config}, "sh", "-c", "cat "+config+"; echo ran"), true)
	wantHiddenOrNamed(t, s.run(t, []string{"--upstream", "http://me:hunter2@127.0.0.1:9"}, "echo", "ran"), false)
}
