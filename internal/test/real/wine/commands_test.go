//go:build real && linux && amd64

package wine

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/proxy"

	"github.com/postern/postern/internal/test/real/expect"
	"github.com/postern/postern/testenv"
)

func TestWindows(t *testing.T) {
	w := newWindows(t)
	t.Run("auto refuses", w.autoRefuses)
	t.Run("doctor", w.doctor)
	t.Run("check", w.check)
	t.Run("run and report", w.runAndReport)
	t.Run("outer proxy", w.outerProxy)
	t.Run("arguments and status", w.argumentsAndStatus)
	t.Run("variables ignore case", w.variablesIgnoreCase)
	t.Run("home directory", w.homeDirectory)
	t.Run("serve", w.serve)
}

// inProxyMode runs postern run --mode proxy.
func (w windows) inProxyMode(t *testing.T, args ...string) testenv.Result {
	t.Helper()
	return w.run(t, slices.Concat([]string{"postern", "run", "--mode", "proxy"}, args)...)
}

func (w windows) autoRefuses(t *testing.T) {
	got := w.run(t, "postern", "run", "--", "client", "args", "started")
	expect.Result(t, got, 125, "")
	expect.Contains(t, got.Stderr, "no enforcing mode exists on windows", "POSTERN_MODE=proxy")

	got = w.with("POSTERN_MODE=auto,proxy").run(t, "postern", "run", "--", "client", "args", "started")
	expect.Result(t, got, 0, "started\n")
	expect.Contains(t, got.Stderr, "running in mode proxy: not enforced")

	got = w.inProxyMode(t, "--profile", "workspace", "--", "client", "args", "started")
	expect.Result(t, got, 125, "")
	expect.Contains(t, got.Stderr, "file rules")
}

func (w windows) doctor(t *testing.T) {
	got := w.run(t, "postern", "doctor")
	if got.Status != 1 {
		t.Errorf("want exit status 1, got %v", got)
	}
	expect.Contains(t, got.Stdout, "windows/amd64", "no enforcing mode exists on windows", "Linux container or virtual machine")
}

func (w windows) check(t *testing.T) {
	w = w.withFiles(t, map[string]string{
		"postern.yaml": "\ufeff# policy\nallow:\n  - one.test\nallow_file: [.\\hosts.txt]\ndeny:\n  - bad.two.test\n",
		"hosts.txt":    "\ufeff*.two.test # ours\n\nthree.test:22\n",
	})
	got := w.run(t, "postern", "check", "--config", `.\postern.yaml`, "one.test", "a.two.test", "three.test:22")
	expect.Result(t, got, 0, "allow one.test:443 (rule one.test)\nallow a.two.test:443 (rule *.two.test)\nallow three.test:22 (rule three.test:22)\n")

	got = w.run(t, "postern", "check", "--config", "Z:"+strings.ReplaceAll(w.dir, "/", `\`)+`\postern.yaml`, "bad.two.test", "four.test")
	if got.Status != 1 {
		t.Errorf("want exit status 1, got %v", got)
	}
	expect.Contains(t, got.Stdout, "deny bad.two.test:443", "deny four.test:443")
}

func (w windows) runAndReport(t *testing.T) {
	allowed := testenv.NewOrigin(t).HTTP(nil)
	denied := testenv.NewOrigin(t).HTTP(nil)
	w = w.withFiles(t, map[string]string{"hosts.txt": allowed.Name + "\n"})
	got := w.inProxyMode(t, "--allow-file", "hosts.txt", "--log", "net.jsonl", "--fail-on-deny", "--",
		"client", "get", "http://"+allowed.Name, "http://"+denied.Name, "https://"+denied.IPv4.String())
	expect.Result(t, got, 77, expect.Hello(allowed)+"refused\nrefused\n")
	expect.Contains(t, got.Stderr, "not enforced", "blocked "+denied.Name+":80", "blocked "+denied.IPv4.String()+":443")
	wantUntouched(t, denied)

	report := w.run(t, "postern", "report", "net.jsonl")
	expect.Contains(t, report.Stdout, "2 destinations denied", "Not enforced", allowed.Name, "--allow "+denied.Name)
	w = w.withFiles(t, map[string]string{"net.jsonl": readFile(t, filepath.Join(w.dir, "net.jsonl"))})
	expect.Result(t, w.run(t, "postern", "report", "net.jsonl"), 0, report.Stdout)
}

func (w windows) outerProxy(t *testing.T) {
	o := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil)
	outer := testenv.NewProxy(t, testenv.ProxyConfig{User: "staff", Password: "sesame"})
	w = w.withFiles(t, map[string]string{"login.txt": "staff:sesame\n"})
	got := w.inProxyMode(t, "--upstream", "http://"+outer.Addr, "--upstream-credentials", "login.txt", "--allow", o.Name, "--",
		"client", "get", "http://"+o.Name)
	expect.Result(t, got, 0, expect.Hello(o))

	// Windows keeps the case in which a variable was first set, and ignores it.
	got = w.with("Http_Proxy="+outer.URL).inProxyMode(t, "--allow", o.Name, "--", "client", "get", "http://"+o.Name)
	expect.Result(t, got, 0, expect.Hello(o))
}

func (w windows) argumentsAndStatus(t *testing.T) {
	args := []string{"two words", `a"b`, `C:\dir\`, "", "é"}
	expect.Result(t, w.inProxyMode(t, append([]string{"--", "client", "args"}, args...)...), 0, strings.Join(args, "\n")+"\n")
	expect.Result(t, w.inProxyMode(t, "--", "client", "exit", "3"), 3, "")
	expect.Result(t, w.inProxyMode(t, "--", "no-such-program"), 127, "")

	w = w.withFiles(t, map[string]string{"build.cmd": "@echo off\necho building %1\nexit /b 4\n"})
	expect.Result(t, w.inProxyMode(t, "--", `.\build`, "all"), 4, "building all\r\n")
}

func (w windows) variablesIgnoreCase(t *testing.T) {
	w = w.with("Aws_Key=hidden-1", "NPM_TOKEN=hidden-2", "Api_Token=hidden", "Kept=yes")
	got := w.inProxyMode(t, "--unset-env", "AWS_*", "--unset-env", "npm_token", "--secret", "API_TOKEN=api.test", "--", "client", "env")
	expect.Contains(t, got.Stdout, "Kept=yes\n", "API_TOKEN=postern_", "HTTPS_PROXY=http://127.0.0.1:")
	if strings.Contains(got.Stdout, "hidden") {
		t.Errorf("the command got a value that was to be kept from it:\n%s", got.Stdout)
	}
	// .NET, and so MSBuild, fails on two names that differ only in case.
	seen := map[string]bool{}
	for line := range strings.Lines(strings.ToUpper(got.Stdout)) {
		name, _, _ := strings.Cut(line, "=")
		if seen[name] && name != "" {
			t.Errorf("%s is set twice", name)
		}
		seen[name] = true
	}
}

func (w windows) homeDirectory(t *testing.T) {
	list := filepath.Join(w.prefix, "drive_c/users", user.String(), "hosts.txt")
	expect.NoError(t, os.WriteFile(list, []byte("one.test\r\n"), 0o644))
	for _, path := range []string{"~/hosts.txt", `~\hosts.txt`} {
		expect.Result(t, w.run(t, "postern", "check", "--allow-file", path, "one.test"), 0, "allow one.test:443 (rule one.test)\n")
	}
}

func (w windows) serve(t *testing.T) {
	allowed := testenv.NewOrigin(t).HTTP(nil)
	denied := testenv.NewOrigin(t).HTTP(nil)
	w = w.withFiles(t, map[string]string{
		"hosts.txt":   fmt.Sprintf("%s\n%[1]s:81\n", allowed.Name),
		"clients.txt": "# one a line\nbuild:sesame\n",
	})
	server := w.startUnix(t, "wine", "postern", "serve", "--listen", "127.0.0.1:0",
		"--allow-file", "hosts.txt", "--client-credentials", "clients.txt")
	addr := waitForLine(t, server, `listening on (\S+)\s`)

	for _, scheme := range []string{"http", "socks5"} {
		via := &url.URL{Scheme: scheme, Host: addr, User: url.UserPassword("build", "sesame")}
		for _, start := range []string{"http://", "https://"} {
			if body, err := get(via, start+allowed.Name); body != expect.Hello(allowed) {
				t.Errorf("%s through %s: got %q, %v", start, scheme, body, err)
			}
			if body, err := get(via, start+denied.Name); err == nil {
				t.Errorf("%s through %s: a denied host gave %q", start, scheme, body)
			}
		}
	}
	wantUntouched(t, denied)
	if body, err := get(&url.URL{Scheme: "http", Host: addr}, "http://"+allowed.Name); err == nil {
		t.Errorf("a client with no login got %q", body)
	}

	socks, err := proxy.SOCKS5("tcp", addr, &proxy.Auth{User: "build", Password: "sesame"}, &net.Dialer{Timeout: patience})
	expect.NoError(t, err)
	if _, err := socks.Dial("tcp", allowed.Name+":81"); err == nil || !strings.Contains(err.Error(), "connection refused") {
		t.Errorf("SOCKS5 to a closed port: want connection refused, got %v", err)
	}

	waitForLine(t, server, "(blocked) "+denied.Name)
}

// patience bounds each wait for something that should happen at once.
const patience = 30 * time.Second

// waitForLine returns the first group of pattern, once the server's stderr matches it.
func waitForLine(t *testing.T, server process, pattern string) string {
	t.Helper()
	line := regexp.MustCompile(pattern)
	for limit := time.Now().Add(patience); time.Now().Before(limit); time.Sleep(20 * time.Millisecond) {
		if match := line.FindStringSubmatch(readFile(t, server.stderr)); match != nil {
			return match[1]
		}
	}
	t.Fatalf("no match for %q in:\n%s", pattern, readFile(t, server.stderr))
	return ""
}

func get(via *url.URL, target string) (string, error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{Proxy: http.ProxyURL(via), DisableKeepAlives: true}}
	response, err := client.Get(target)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %s", response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func wantUntouched(t *testing.T, o *testenv.Origin) {
	t.Helper()
	if seen := o.Seen(); len(seen) > 0 {
		t.Errorf("%s saw %q", o.Name, seen)
	}
}
