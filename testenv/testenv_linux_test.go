package testenv_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/vishvananda/netlink"

	"github.com/postern/postern/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func eachUser(t *testing.T, test func(*testing.T, testenv.User)) {
	for _, user := range []testenv.User{testenv.Root, testenv.Ordinary} {
		t.Run(user.String(), func(t *testing.T) {
			t.Parallel()
			test(t, user)
		})
	}
}

func wantOutput(t *testing.T, got testenv.Result, want string) {
	t.Helper()
	if got.Status != 0 || got.Stdout != want {
		t.Errorf("want %q, got %v", want, got)
	}
}

func wantSeen(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("saw %q, want %q", got, want)
	}
}

func TestNoLinkOut(t *testing.T) {
	onlyTheVeth := func() error {
		links, err := netlink.LinkList()
		for _, link := range links {
			if a := link.Attrs(); a.Flags&net.FlagUp != 0 && a.Name != "lo" && (a.Name != "eth0" || link.Type() != "veth") {
				return fmt.Errorf("unexpected link %s", a.Name)
			}
		}
		return err
	}
	testenv.InInternet(t, func() error {
		routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
		for _, route := range routes {
			if route.Gw != nil {
				return fmt.Errorf("the internet has a route onwards: %v", route)
			}
		}
		return errors.Join(err, onlyTheVeth())
	})
	if err := onlyTheVeth(); err != nil {
		t.Error(err)
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			t.Errorf("%s is inherited", name)
		}
	}
}

func TestUsers(t *testing.T) {
	eachUser(t, func(t *testing.T, user testenv.User) {
		got := testenv.Run(t, user.Command(t, "sh", "-ec", `id -u; id -un; touch ~/file "$0"/file`, testenv.TempDir(t)))
		wantOutput(t, got, fmt.Sprintf("%d\n%[1]s\n", user))
	})
	got := testenv.Run(t, testenv.Ordinary.Command(t, "grep", "CapEff", "/proc/self/status"))
	wantOutput(t, got, "CapEff:\t0000000000000000\n")
}

func TestOrdinaryUserOpensTun(t *testing.T) {
	testenv.Need(t, "slirp4netns")
	wantOutput(t, testenv.Run(t, testenv.Ordinary.Command(t, "sh", "-ec", "exec 3<>/dev/net/tun; echo open")), "open\n")
}

func TestOriginRecordsRequests(t *testing.T) {
	eachUser(t, func(t *testing.T, user testenv.User) {
		o := testenv.NewOrigin(t).HTTP(nil)
		wantSeen(t, o.Seen())
		wantSeen(t, testenv.Lookups(o.Name))
		hello := "hello from " + o.Name + "\n"
		wantOutput(t, testenv.Run(t, user.Command(t, "curl", "-sS4", "http://"+o.Name+"/a")), hello)
		wantOutput(t, testenv.Run(t, user.Command(t, "curl", "-sS6", "https://www."+o.Name+"/b")), hello)
		wantSeen(t, o.Seen(),
			fmt.Sprintf("tcp %s:80", o.IPv4), "GET "+o.Name+"/a HTTP/1.1",
			fmt.Sprintf("tcp [%s]:443", o.IPv6), "GET www."+o.Name+"/b HTTP/2.0")
		wantSeen(t, slices.Compact(testenv.Lookups(o.Name)), o.Name, "www."+o.Name)
	})
}

func TestSeenIncludesWhatIsQueued(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		o := testenv.NewOrigin(t, testenv.IPv4Only).TCP(7, nil).UDP(7)
		addr := netip.AddrPortFrom(o.IPv4, 7).String()
		conn, err := net.Dial(network, o.Name+":7")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := conn.Write([]byte("x")); err != nil {
			t.Fatal(err)
		}
		conn.Close()
		wantSeen(t, o.Seen(), network+" "+addr)
	}
}

func TestWebSocket(t *testing.T) {
	o := testenv.NewOrigin(t).HTTP(nil)
	socket, _, err := websocket.Dial(t.Context(), "wss://"+o.Name+"/ws", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	if err := socket.Write(t.Context(), websocket.MessageText, []byte("ping")); err != nil {
		t.Fatal(err)
	}
	if _, echo, err := socket.Read(t.Context()); string(echo) != "ping" {
		t.Errorf("echo = %q, %v", echo, err)
	}
}

func TestProxy(t *testing.T) {
	for name, config := range map[string]testenv.ProxyConfig{
		"http":     {User: `CORP\u`, Password: "p@ss:1", Only443: true},
		"https":    {Scheme: "https", User: "u", Password: "p"},
		"socks5":   {Scheme: "socks5", User: "u", Password: "p"},
		"loopback": {Loopback: true},
		"resign":   {Resign: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, o := testenv.NewProxy(t, config), testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil)
			curl := func(proxy string, args ...string) testenv.Result {
				proxy = strings.Replace(proxy, "socks5:", "socks5h:", 1)
				if config.Resign {
					args = append(args, "--cacert", p.CAFile, "--capath", "/nonexistent")
				}
				return testenv.Run(t, testenv.Ordinary.Command(t, "curl", append(args, "-fsS", "--proxy-cacert", os.Getenv("SSL_CERT_FILE"), "-x", proxy)...))
			}
			wantOutput(t, curl(p.URL, "http://"+o.Name, "https://"+o.Name), strings.Repeat("hello from "+o.Name+"\n", 2))
			if config.Scheme == "socks5" {
				wantSeen(t, p.Seen(), "SOCKS5 "+o.Name+":80", "SOCKS5 "+o.Name+":443")
			} else {
				wantSeen(t, p.Seen(), "GET http://"+o.Name+"/", "CONNECT "+o.Name+":443")
			}

			seen := o.Seen()
			if got := curl("", "http://"+o.Name); got.Status == 0 {
				t.Errorf("an unlisted name resolves without the proxy: %v", got)
			}
			if got := curl(strings.Replace(p.URL, "@", "x@", 1), "http://"+o.Name); config.User != "" && got.Status == 0 {
				t.Errorf("a wrong password passes: %v", got)
			}
			if got := curl(p.URL, "--proxytunnel", "http://"+o.Name); config.Only443 {
				if !strings.Contains(got.Stderr, "403") {
					t.Errorf("a tunnel to port 80 is not refused: %v", got)
				}
				wantSeen(t, o.Seen(), seen...)
			}
		})
	}
}

func TestGit(t *testing.T) {
	eachUser(t, func(t *testing.T, user testenv.User) {
		o := testenv.NewOrigin(t)
		for _, url := range []string{o.GitOverHTTP(), o.GitOverSSH()} {
			got := testenv.Run(t, user.Command(t, "sh", "-ec", `git clone -q "$0" copy; cat copy/README`, url))
			wantOutput(t, got, "hello from "+o.Name+"\n")
		}
	})
}

func TestNPM(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "npm")
	o := testenv.NewOrigin(t)
	script := `npm install --no-audit --registry "$0" greeting >&2; node -p 'require("greeting")'`
	wantOutput(t, testenv.Run(t, testenv.Ordinary.Command(t, "sh", "-ec", script, o.NPM())), "hello from "+o.Name+"\n")
}

func TestProgramInInternet(t *testing.T) {
	cmd := testenv.Ordinary.Command(t, "grep", "-c", "^20010db8ffff0*1 ", "/proc/net/if_inet6")
	var out strings.Builder
	cmd.Stdout = &out
	testenv.InInternet(t, cmd.Start)
	if err := cmd.Wait(); err != nil || out.String() != "1\n" {
		t.Errorf("the program does not have the gateway's address: %q, %v", &out, err)
	}
}

func TestPrivateMounts(t *testing.T) {
	t.Run("changed", func(t *testing.T) {
		testenv.PrivateMounts(t)
		if err := os.WriteFile("/etc/marker", []byte("mine"), 0o644); err != nil {
			t.Fatal(err)
		}
		wantOutput(t, testenv.Run(t, testenv.Ordinary.Command(t, "cat", "/etc/marker")), "mine")
	})
	if _, err := os.Stat("/etc/marker"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the file is visible outside its test: %v", err)
	}
}
