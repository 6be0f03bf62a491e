//go:build linux

package conformance

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// wantClient runs a client that prints the body of each URL it is given, or
// "failed", against an allowed and a denied origin.
func wantClient(t *testing.T, s setup, command ...string) {
	t.Helper()
	allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	got := s.run(t, allow(allowed.Name), append(command, "https://"+allowed.Name, "http://"+allowed.Name, "https://"+denied.Name)...)
	wantResult(t, got, 0, hello(allowed)+hello(allowed)+"failed\n")
	wantContains(t, got.Stderr, "postern: blocked "+denied.Name)
	wantUnknown(t, denied)
}

// forEachURL turns a shell command that takes one URL into such a client.
func forEachURL(command string) []string {
	return []string{"sh", "-c", `for url; do ` + command + ` "$url" || echo failed; done`, "sh"}
}

func TestCurl(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		for name, flags := range map[string]string{
			"proxy variables": "",
			"no proxy":        "--noproxy '*'",
			"socks5":          `--socks5-hostname "${HTTP_PROXY#http://}"`,
		} {
			t.Run(name, func(t *testing.T) { wantClient(t, s, forEachURL("curl -fsS "+flags)...) })
		}
	})
}

func TestStaticGoClient(t *testing.T) {
	each(t, func(t *testing.T, s setup) { wantClient(t, s, forEachURL(probe(t)+" get")...) })
}

func TestNodeFetch(t *testing.T) {
	const script = `(async () => {
		for (const url of process.argv.slice(1))
			process.stdout.write(await fetch(url).then(r => r.text(), () => "failed\n"))
	})()`
	each(t, func(t *testing.T, s setup) { wantClient(t, s, testenv.Need(t, "node"), "-e", script) })
}

func TestPython(t *testing.T) {
	const script = `
import sys, urllib.request as u
opener = u.build_opener(u.ProxyHandler(%s))
for url in sys.argv[1:]:
    try:
        print(opener.open(url).read().decode(), end="")
    except OSError:
        print("failed")
`
	each(t, func(t *testing.T, s setup) {
		python := testenv.Need(t, "python3")
		t.Run("proxy variables", func(t *testing.T) { wantClient(t, s, python, "-c", fmt.Sprintf(script, "")) })
		t.Run("no proxy", func(t *testing.T) { wantClient(t, s, python, "-c", fmt.Sprintf(script, "{}")) })
	})
}

func TestJavaHttpClient(t *testing.T) {
	source, err := filepath.Abs("testdata/Fetch.java")
	must(t, err)
	classes := testenv.TempDir(t)
	wantResult(t, testenv.Run(t, testenv.Root.Command(t, "javac", "-J-XX:TieredStopAtLevel=1", "-d", classes, source)), 0, "")
	each(t, func(t *testing.T, s setup) {
		wantClient(t, s, testenv.Need(t, "java"), "-XX:TieredStopAtLevel=1", "-cp", classes, "Fetch")
	})
}

func TestNPMInstall(t *testing.T) {
	const script = `npm install --no-audit --no-update-notifier --registry "$0" greeting >&2; node -p 'require("greeting")'`
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "npm")
		o := testenv.NewOrigin(t)
		wantClean(t, s.run(t, allow(o.Name), "sh", "-ec", script, o.NPM()), hello(o))
	})
}

// clone prints the README of the repository at url, or "failed".
func clone(url string, gitFlags ...string) []string {
	const script = `if git "$@" clone -q "$0" copy; then cat copy/README; else echo failed; fi`
	return append([]string{"sh", "-c", script, url}, gitFlags...)
}

func TestGitOverHTTPS(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t)
		url := o.GitOverHTTP()
		wantResult(t, s.run(t, nil, clone(url)...), 0, "failed\n")
		wantUnknown(t, o)
		wantClean(t, s.run(t, allow(o.Name), clone(url)...), hello(o))
	})
}

func TestGitOverSSH(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "ssh")
		o := testenv.NewOrigin(t)
		url := o.GitOverSSH()

		got := s.run(t, allow(o.Name), clone(url)...)
		wantResult(t, got, 0, "failed\n")
		wantContains(t, got.Stderr, "--allow "+o.Name+":22")
		wantUntouched(t, o)

		wantClean(t, s.run(t, allow(o.Name+":22"), clone(url)...), hello(o))
	})
}

// In an ordinary user's namespace root's files seem to be nobody's, and ssh
// rejects an included file with such an owner.
func TestSSHWithDropInOwnedByRoot(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "ssh")
		testenv.NeedRoot(t)
		testenv.PrivateMounts(t)
		o := testenv.NewOrigin(t)
		url := strings.Replace(o.GitOverSSH(), o.Name, "alias", 1)
		writeFile(t, "/etc/ssh/ssh_config.d/company.conf", "Host alias\nHostName "+o.Name+"\n")
		wantClean(t, s.run(t, allow(o.Name+":22"), clone(url)...), hello(o))
	})
}

func TestDatabaseProtocols(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).TCP(5432, nil).TCP(3306, func(conn *net.TCPConn) {
			_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("greeting"), conn))
		})
		c := s.enter(t, allow(o.Name+":5432", o.Name+":3306")...).client(t)
		eachDoor(t, tunnelDoors, func(t *testing.T, d door) {
			const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f" // PostgreSQL's client speaks first
			conn := c.mustOpen(t, d, o.Name+":5432")
			send(t, conn, sslRequest)
			wantNext(t, conn, sslRequest)

			conn = c.mustOpen(t, d, o.Name+":3306") // MySQL's server does
			wantNext(t, conn, "greeting")
			wantEcho(t, conn)
		})
	})
}

func TestNamesInTheHostsFile(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		allowed, denied := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil), testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil)
		writeFile(t, "/etc/hosts", fmt.Sprintf("127.0.0.1 localhost\n%s %s\n%s %s\n", allowed.IPv4, allowed.Name, denied.IPv4, denied.Name))
		in := s.enter(t, allow(allowed.Name)...)
		in.client(t).wantReach(t, allowed, allowed.Name, allDoors...)
		in.client(t).wantRefused(t, denied.Name, allDoors...)
		if addrs, err := in.text("lookup", denied.Name); err == nil && s.hasNamespace() {
			t.Errorf("a denied name resolves to %s", addrs)
		}
		wantUntouched(t, denied)
	})
}

func TestResolverFilesOfTheHost(t *testing.T) {
	const stub = "/run/systemd/resolve/stub-resolv.conf"
	link := func(t *testing.T) {
		must(t, os.Remove("/etc/resolv.conf"))
		must(t, os.Symlink(".."+stub, "/etc/resolv.conf"))
	}
	hosts := map[string]func(*testing.T){
		"symlink":          func(t *testing.T) { writeFile(t, stub, readFile(t, "/etc/resolv.conf")); link(t) },
		"dangling symlink": link,
		"missing":          func(t *testing.T) { must(t, os.Remove("/etc/resolv.conf")) },
		"search list": func(t *testing.T) {
			writeFile(t, "/etc/resolv.conf", readFile(t, "/etc/resolv.conf")+"search corp.test\noptions ndots:5\n")
		},
		"nsswitch without dns": func(t *testing.T) {
			writeFile(t, "/etc/nsswitch.conf", "passwd: files\nhosts: files resolve [!UNAVAIL=return]\n")
		},
	}
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		for name, change := range hosts {
			t.Run(name, func(t *testing.T) {
				testenv.PrivateMounts(t)
				change(t)
				client := []string{"curl", "-fsS", "--noproxy", "*"}
				if name == "nsswitch without dns" && !s.hasNamespace() {
					client = client[:2] // glibc asks no name server
				}
				// With an outer proxy postern itself needs no resolver.
				o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{Loopback: true})
				flags := append(allow(o.Name), "--upstream", outer.URL)
				wantClean(t, s.run(t, flags, append(client, "https://"+o.Name)...), hello(o))
			})
		}
	})
}
