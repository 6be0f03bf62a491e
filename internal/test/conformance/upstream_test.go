//go:build linux

package conformance

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// behind is like enter on a host whose variables name an outer proxy.
func (s setup) behind(t *testing.T, url string, flags []string, env ...string) *inside {
	t.Helper()
	return enter(t, withEnv(s.command(t, flags, probe(t), "sockets"), append(env, "HTTPS_PROXY="+url)...))
}

func TestOuterProxyCarriesEveryDoor(t *testing.T) {
	const user, password = `CORP\u`, "p@ss:1"
	each(t, func(t *testing.T, s setup) {
		for name, config := range map[string]testenv.ProxyConfig{
			"http":            {},
			"http with Basic": {User: user, Password: password},
			"on loopback":     {Loopback: true},
			"https":           {Scheme: "https", User: user, Password: password},
			"socks5":          {Scheme: "socks5", User: user, Password: password},
		} {
			t.Run(name, func(t *testing.T) {
				outer := testenv.NewProxy(t, config)
				// Only the outer proxy knows the name, so there is no direct way.
				allowed, denied := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil).TCP(22, nil), testenv.NewOrigin(t).HTTP(nil)
				c := s.behind(t, outer.URL, allow(allowed.Name, allowed.Name+":22")).client(t)

				c.wantRefused(t, denied.Name, allDoors...)
				c.wantRefused(t, denied.IPv4.String(), allDoors...)
				wantUnknown(t, denied)
				if seen := outer.Seen(); len(seen) > 0 {
					t.Errorf("the outer proxy saw %q", seen)
				}

				c.wantReach(t, allowed, allowed.Name, allDoors...)
				for _, d := range tunnelDoors {
					conn := c.mustOpen(t, d, allowed.Name+":22")
					send(t, conn, "\x00half")
					must(t, conn.CloseWrite())
					wantNext(t, conn, "\x00half")
				}
				if lookups := testenv.Lookups(allowed.Name); len(lookups) > 0 {
					t.Errorf("a name for the outer proxy was looked up here: %q", lookups)
				}
			})
		}
	})
}

func TestPlainHTTPIsNotTunnelled(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{Only443: true})
		c := s.behind(t, outer.URL, allow(o.Name)).client(t)
		c.wantReach(t, o, o.Name, viaHTTP, viaTransparent)
		want := []string{"GET http://" + o.Name + "/", "GET http://" + o.Name + "/", "CONNECT " + o.Name + ":443"}
		if seen := outer.Seen(); !slices.Equal(seen, want) {
			t.Errorf("the outer proxy saw %q, want %q", seen, want)
		}
	})
}

func TestRoutesAroundTheOuterProxy(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, denied, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{})
		port := newPort()
		echo(listen(t, "tcp", "127.0.0.1:"+port))
		rules, both := allow(o.Name), o.Name+","+denied.Name
		for _, in := range []*inside{
			s.behind(t, outer.URL, rules, "NO_PROXY="+both),
			s.behind(t, outer.URL, append(rules, "--no-proxy", both)),
			s.behind(t, outer.URL, append(allow(o.Name), "--upstream", "none")),
		} {
			in.client(t).wantReach(t, o, o.Name, allDoors...)
			in.client(t).wantRefused(t, denied.Name, allDoors...)
		}
		s.behind(t, outer.URL, allow("localhost:"+port)).wantEchoAt(t, "tcp", "localhost:"+port)
		wantUnknown(t, denied)
		if seen := outer.Seen(); len(seen) > 0 {
			t.Errorf("the outer proxy saw %q", seen)
		}
	})
}

// rawProxy is an outer proxy that reads a request and hands the rest to answer.
func rawProxy(t *testing.T, answer func(*net.TCPConn)) (addr string) {
	return testenv.NewOrigin(t).TCP(3128, func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(oneByte{conn})); err == nil {
			answer(conn)
		}
	}).Name + ":3128"
}

func TestBytesRightBehindTheOuterProxysAnswer(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		outer := rawProxy(t, func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nSSH-2.0-early\r\n")
			_, _ = io.Copy(conn, conn)
		})
		dest := testenv.NewName(t) + ":22"
		c := s.behind(t, "http://"+outer, allow(dest)).client(t)
		eachDoor(t, tunnelDoors, func(t *testing.T, d door) {
			conn := c.mustOpen(t, d, dest)
			wantNext(t, conn, "SSH-2.0-early\r\n")
			wantEcho(t, conn)
		})
	})
}

func TestFailingOuterProxyNeverMeansDirect(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		guarded := testenv.ProxyConfig{User: "me", Password: "other"}
		for name, outer := range map[string]struct {
			addr, says string
			flags      []string
		}{
			"dead":           {addr: testenv.NewOrigin(t).Name + ":3128", says: "refused"},
			"nameless":       {addr: testenv.NewName(t) + ":3128"},
			"wrong password": {addr: testenv.NewProxy(t, guarded).Addr, says: "407"},
			"not a proxy":    {addr: rawProxy(t, func(conn *net.TCPConn) { _, _ = io.WriteString(conn, "220 mail\r\n\r\n") })},
			"silent": {
				addr:  rawProxy(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) }),
				flags: []string{"--upstream-timeout", "100ms"},
			},
		} {
			t.Run(name, func(t *testing.T) {
				o := testenv.NewOrigin(t).HTTP(nil)
				in := s.behind(t, "http://me:hunter2@"+outer.addr, append(allow(o.Name), outer.flags...))
				c := in.client(t)
				_, err := c.open(viaConnect, o.Name+":443")
				r := wantRefusal(t, err, http.StatusBadGateway, http.StatusGatewayTimeout)
				wantAbsent(t, r.body+r.header.Get("X-Proxy-Error"), "hunter2", "blocked-by-allowlist")
				for _, d := range []door{viaSOCKS5, viaTransparent} {
					if _, err := c.get(d, "https://"+o.Name); err == nil {
						t.Errorf("the origin is reachable via %s", d)
					}
				}
				if name != "silent" { // which to plain HTTP is a slow origin
					_, err = c.get(viaHTTP, "http://"+o.Name)
					wantRefusal(t, err, http.StatusBadGateway, http.StatusGatewayTimeout)
				}
				stderr := in.leave().Stderr
				wantContains(t, stderr, outer.addr, outer.says)
				wantAbsent(t, stderr, "hunter2", "--allow")
				wantUntouched(t, o)
			})
		}
	})
}

func TestRefusalByTheOuterProxyIsNotADenial(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, outer := testenv.NewOrigin(t).TCP(22, nil), testenv.NewProxy(t, testenv.ProxyConfig{Only443: true})
		in := s.behind(t, outer.URL, allow(o.Name+":22"))
		_, err := in.client(t).open(viaConnect, o.Name+":22")
		wantRefusal(t, err, http.StatusBadGateway)
		in.wantDeadEnd(t, "tcp", o.Name+":22")
		stderr := in.leave().Stderr
		wantContains(t, stderr, outer.Addr, "403")
		wantAbsent(t, stderr, "--allow")
		wantUntouched(t, o)
	})
}

func TestUntrustedOuterProxy(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{Scheme: "https"})
		in := s.behind(t, outer.URL, allow(o.Name), "SSL_CERT_FILE=/dev/null", "SSL_CERT_DIR=/nonexistent")
		in.client(t).wantRefused(t, o.Name, allDoors...)
		wantContains(t, in.leave().Stderr, outer.Addr, "certificate")
		wantUntouched(t, o)
	})
}

func TestUnusableOuterProxyURL(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		for url, mention := range map[string]string{
			"ftp://me:hunter2@proxy.test:1":     "ftp",
			"socks4://proxy.test:1":             "socks4",
			"http://me:hunter2%zz@proxy.test:1": "percent",
		} {
			got := testenv.Run(t, withEnv(s.command(t, allow("site.test"), "echo", "ran"), "HTTPS_PROXY="+url))
			wantFailure(t, got, mention)
			wantAbsent(t, got.Stderr, "hunter2")
		}
	})
}

func TestOuterProxyAsksForAnUnknownScheme(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		outer := rawProxy(t, func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 407 Who\r\nProxy-Authenticate: Mutual realm=\"corp\"\r\nContent-Length: 0\r\n\r\n")
		})
		o := testenv.NewOrigin(t).HTTP(nil)
		for _, d := range []door{viaHTTP, viaConnect} {
			in := s.behind(t, "http://me:hunter2@"+outer, allow(o.Name))
			in.client(t).wantRefused(t, o.Name, d)
			wantContains(t, in.leave().Stderr, "Mutual")
		}
		wantUntouched(t, o)
	})
}

func TestClientConfiguredWithTheCompanyProxy(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		allowed, denied := testenv.NewOrigin(t, testenv.Unlisted), testenv.NewOrigin(t, testenv.Unlisted)
		allowedURL, deniedURL := allowed.GitOverHTTP(), denied.GitOverHTTP()
		byName := testenv.NewProxy(t, testenv.ProxyConfig{}).Addr
		byAddress, err := net.ResolveTCPAddr("tcp", byName)
		must(t, err)
		onLoopback := testenv.NewProxy(t, testenv.ProxyConfig{Loopback: true}).Addr

		for _, outer := range []string{byName, byAddress.String(), onLoopback} {
			git := func(url string) testenv.Result {
				cmd := s.command(t, allow(allowed.Name), clone(url, "-c", "http.proxy=http://"+outer)...)
				return testenv.Run(t, withEnv(cmd, "HTTPS_PROXY=http://"+outer))
			}
			wantClean(t, git(allowedURL), hello(allowed))
			got := git(deniedURL)
			wantResult(t, got, 0, "failed\n")
			wantContains(t, got.Stderr, "--allow "+denied.Name)
		}
		wantUntouched(t, denied)
	})
}

func TestCompanyProxyIsNeverSuggested(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		outer := testenv.NewProxy(t, testenv.ProxyConfig{})
		in := s.behind(t, outer.URL, nil)
		in.client(t).wantRefused(t, outer.Addr, proxyDoors...)
		host, _, _ := strings.Cut(outer.Addr, ":")
		wantAbsent(t, in.leave().Stderr, "--allow "+host)
		if seen := outer.Seen(); len(seen) > 0 {
			t.Errorf("the outer proxy saw %q", seen)
		}
	})
}

func TestCompanyProxyThatSignsAgain(t *testing.T) {
	const script = `echo "$SSL_CERT_FILE"; "$0" get "$1"; curl -fsS "$1"`
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{Resign: true})
		cmd := withEnv(s.command(t, allow(o.Name), "sh", "-ec", script, probe(t), "https://"+o.Name),
			"HTTPS_PROXY="+outer.URL, "SSL_CERT_FILE="+outer.CAFile, "CURL_CA_BUNDLE="+outer.CAFile, "SSL_CERT_DIR=/nonexistent")
		wantClean(t, testenv.Run(t, cmd), outer.CAFile+"\n"+hello(o)+hello(o))
	})
}
