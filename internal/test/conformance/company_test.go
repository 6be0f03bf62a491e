//go:build linux

package conformance

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/testenv"
)

// employee runs the company tests that do not depend on the mode or the user.
var employee = setup{user: testenv.Ordinary}

func credentialsFlag(t *testing.T, password string) []string {
	return []string{"--upstream-credentials", writeFile(t, tempPath(t, "login"), "\ufeff"+staffUser+":"+password+"\r\n")}
}

// eachScheme runs test behind a Squid that takes only one way to log in. enter
// starts a postern that has what is needed, and has not yet met the proxy.
func eachScheme(t *testing.T, handler http.Handler, test func(t *testing.T, q *squid, o *testenv.Origin, enter func() *inside)) {
	t.Parallel()
	for _, scheme := range []string{"basic", "ntlm", "negotiate", "wrapped"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			o := testenv.NewOrigin(t, testenv.Unlisted).HTTP(handler)
			config, flags, env := squidConfig{schemes: []string{scheme}}, credentialsFlag(t, staffPassword), []string(nil)
			if scheme == "negotiate" || scheme == "wrapped" {
				config.realm = newRealm(t)
			}
			if scheme == "negotiate" {
				flags, env = nil, config.realm.kinit(t, tempPath(t, "cache"))
			}
			q := newSquid(t, config, o)
			test(t, q, o, func() *inside { return employee.behind(t, q.url, append(allow(o.Name), flags...), env...) })
			if n := q.failures.Load(); n > 0 {
				t.Errorf("%d logins failed", n)
			}
		})
	}
}

func TestSquidLoginThroughEveryDoor(t *testing.T) {
	eachScheme(t, nil, func(t *testing.T, q *squid, o *testenv.Origin, enter func() *inside) {
		denied := testenv.NewOrigin(t).HTTP(nil)
		for _, first := range []door{viaHTTP, viaTransparent} {
			in := enter()
			c := in.client(t)
			for _, d := range []door{first, viaHTTP, viaTransparent} {
				c.wantReach(t, o, o.Name, d)
			}
			for _, d := range tunnelDoors {
				if body, err := c.get(d, "https://"+o.Name); body != hello(o) {
					t.Errorf("via %s: got %q, %v", d, body, err)
				}
			}
			c.wantRefused(t, denied.Name, allDoors...)
			wantAbsent(t, in.leave().Stderr, "failed")
		}
		wantAbsent(t, q.waitLogged(t, 1, "200 GET http://"+o.Name+"/ "), denied.Name)
		wantUnknown(t, denied)
		wantAbsent(t, fmt.Sprint(o.Seen()), "HEAD")
		if lookups := testenv.Lookups(o.Name); len(lookups) > 0 {
			t.Errorf("DNS was asked for %q", lookups)
		}
	})
}

func TestSquidSchemeIsRemembered(t *testing.T) {
	eachScheme(t, nil, func(t *testing.T, q *squid, o *testenv.Origin, enter func() *inside) {
		const tunnels = 4
		in := enter()
		for range tunnels {
			_, err := in.client(t).get(viaConnect, "https://"+o.Name)
			must(t, err)
		}
		in.leave()
		want := 1
		if strings.HasSuffix(t.Name(), "ntlm") || strings.HasSuffix(t.Name(), "wrapped") {
			want += tunnels // the challenges
		}
		if log := q.waitLogged(t, tunnels, "200 CONNECT"); strings.Count(log, "\n407 ") != want {
			t.Errorf("want %d of 407:%s", want, log)
		}
	})
}

func TestSquidBodiesArriveWholeAndOnce(t *testing.T) {
	digest := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%x%s", sha256.Sum256(body), r.Header.Get("Proxy-Authorization"))
	})
	eachScheme(t, digest, func(t *testing.T, _ *squid, o *testenv.Origin, enter func() *inside) {
		var posts int
		for _, c := range []struct {
			size            int
			chunked, expect bool
		}{{0, false, false}, {100, false, false}, {900 << 10, false, false}, {5 << 20, false, false}, {5 << 20, true, false}, {100, true, false}, {5 << 20, false, true}} {
			body := make([]byte, c.size)
			_, _ = rand.Read(body)
			in := enter()
			web := in.client(t).http(viaHTTP)
			for range 3 { // with the scheme unknown, then known, then on a pooled connection
				r, err := http.NewRequest(http.MethodPost, "http://"+o.Name+"/upload", bytes.NewReader(body))
				must(t, err)
				if c.chunked {
					r.ContentLength = -1
				}
				if c.expect {
					r.Header.Set("Expect", "100-continue")
				}
				resp, err := web.Do(r)
				must(t, err)
				got, _ := io.ReadAll(resp.Body)
				resp.Body.Close()
				if posts++; string(got) != fmt.Sprintf("%x", sha256.Sum256(body)) {
					t.Fatalf("%+v: got %s: %s", c, resp.Status, got)
				}
			}
			web.CloseIdleConnections() // or postern waits for them
			in.leave()
		}
		if seen := fmt.Sprint(o.Seen()); strings.Count(seen, "POST ") != posts || strings.Contains(seen, "HEAD ") {
			t.Errorf("want %d POSTs and no more, got %s", posts, seen)
		}
	})
}

// burst sends requests all at once, by tunnel and plain, and returns how many succeed.
func burst(c client, hosts ...string) (succeeded int) {
	var all sync.WaitGroup
	var mu sync.Mutex
	for _, host := range hosts {
		for d, scheme := range map[door]string{viaHTTP: "http://", viaConnect: "https://"} {
			all.Go(func() {
				_, err := c.get(d, scheme+host)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					succeeded++
				}
			})
		}
	}
	all.Wait()
	return succeeded
}

func TestSquidBurstAtTheStart(t *testing.T) {
	eachScheme(t, nil, func(t *testing.T, _ *squid, o *testenv.Origin, enter func() *inside) {
		in := enter()
		hosts := slices.Repeat([]string{o.Name}, 6)
		for range 2 {
			if got := burst(in.client(t), hosts...); got != 2*len(hosts) {
				t.Fatalf("%d succeeded: %v", got, in.leave())
			}
		}
	})
}

func TestSquidWrongPasswordCannotLockTheAccount(t *testing.T) {
	t.Parallel()
	for _, schemes := range [][]string{{"basic"}, {"ntlm", "basic"}} {
		t.Run(schemes[0], func(t *testing.T) {
			o := testenv.NewOrigin(t).HTTP(nil)
			q, log := newSquid(t, squidConfig{schemes: schemes}), tempPath(t, "log")
			in := employee.behind(t, q.url, slices.Concat(allow("."+o.Name), credentialsFlag(t, "hunter2"), []string{"--verbose", "--log", log}))
			var hosts []string
			for i := range 8 {
				hosts = append(hosts, fmt.Sprintf("h%d.%s", i, o.Name))
			}
			if burst(in.client(t), hosts...)+burst(in.client(t), hosts...) > 0 {
				t.Error("a request succeeded")
			}
			stderr := in.leave().Stderr
			wantContains(t, stderr, q.addr, "407", "refused the credentials", "held back")
			wantAbsent(t, stderr+readFile(t, log), "hunter2")
			if n := q.failures.Load(); n < 1 || n > 3 {
				t.Errorf("%d logins failed, want 1 to 3", n)
			}
			wantUntouched(t, o)
		})
	}
}

func TestSquidForbiddenSitesLeaveOthersOpen(t *testing.T) {
	t.Parallel()
	o, free, forbidden := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	// A denial that ends in a test of the user is a 407.
	q := newSquid(t, squidConfig{schemes: []string{"ntlm"}, rules: "acl free dstdomain " + free.Name + "\nhttp_access allow free\n" +
		"acl forbidden dstdomain ." + forbidden.Name + "\nacl anyone proxy_auth REQUIRED\nhttp_access deny forbidden anyone"})
	in := employee.behind(t, q.url, append(allow(o.Name, free.Name, "."+forbidden.Name), credentialsFlag(t, staffPassword)...))
	c := in.client(t)
	for range 2 {
		c.wantReach(t, free, free.Name, viaHTTP, viaTransparent)
		c.wantReach(t, o, o.Name, viaHTTP, viaTransparent)
		c.wantRefused(t, forbidden.Name, viaHTTP, viaTransparent)
	}
	wantAbsent(t, fmt.Sprint(free.Seen(), o.Seen()), "HEAD")
	wantUntouched(t, forbidden)
}

func TestSquidKerberosFailures(t *testing.T) {
	t.Parallel()
	r, o := newRealm(t), testenv.NewOrigin(t).HTTP(nil)
	q := newSquid(t, squidConfig{schemes: []string{"negotiate", "ntlm"}, realm: r})
	good := r.kinit(t, tempPath(t, "cache"))
	silent := testenv.NewOrigin(t).TCP(88, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	byAddress, err := net.ResolveTCPAddr("tcp", q.addr)
	must(t, err)

	for name, c := range map[string]struct {
		env       []string
		url, says string
	}{
		"no cache":     {nil, q.url, "no ticket cache"},
		"keyring":      {[]string{"KRB5CCNAME=KEYRING:persistent:1500"}, q.url, "KRB5CCNAME=FILE:"},
		"kcm":          {[]string{"KRB5CCNAME=KCM:"}, q.url, "only file caches"},
		"not a cache":  {[]string{"KRB5CCNAME=" + r.config}, q.url, "not a ticket cache"},
		"expired":      {r.kinit(t, tempPath(t, "cache"), "-l", "4s"), q.url, "expired"},
		"dead KDC":     {[]string{good[1], "KRB5_CONFIG=" + r.configFor(t, silent.Name+":89")}, q.url, "cannot be reached"},
		"silent KDC":   {[]string{good[1], "KRB5_CONFIG=" + r.configFor(t, silent.Name)}, q.url, "the KDC " + silent.Name + ":88 did not answer"},
		"unregistered": {good, "http://" + byAddress.String(), "does not know HTTP/"},
	} {
		t.Run(name, func(t *testing.T) {
			other := testenv.NewOrigin(t).HTTP(nil)
			in := employee.behind(t, c.url, allow(other.Name), c.env...)
			in.client(t).wantRefused(t, other.Name, viaTransparent)
			wantContains(t, in.leave().Stderr, c.url, c.says, "--upstream-credentials")
			wantUntouched(t, other)

			in = employee.behind(t, c.url, append(allow(o.Name), credentialsFlag(t, staffPassword)...), c.env...)
			in.client(t).wantReach(t, o, o.Name, viaTransparent)
			wantAbsent(t, in.leave().Stderr, "postern:")
		})
	}

	t.Run("kinit in mid-run", func(t *testing.T) {
		cache := tempPath(t, "cache")
		in := employee.behind(t, q.url, allow(o.Name), good[0], "KRB5CCNAME="+cache)
		in.client(t).wantRefused(t, o.Name, viaHTTP)
		r.kinit(t, cache)
		in.client(t).wantReach(t, o, o.Name, viaTransparent)
	})
	t.Run("a realm that appears in mid-run is not looked up", func(t *testing.T) {
		cache, other := tempPath(t, "cache"), testenv.NewOrigin(t).HTTP(nil)
		in := employee.behind(t, q.url, allow(other.Name), "KRB5_CONFIG="+os.DevNull, "KRB5CCNAME="+cache)
		r.kinit(t, cache)
		in.client(t).wantRefused(t, other.Name, viaHTTP)
		wantContains(t, in.leave().Stderr, "does not name")
		wantUntouched(t, other)
	})
	t.Run("a ticket that the proxy cannot read", func(t *testing.T) {
		r.run(t, "kadmin.local", "cpw", "-randkey", "HTTP/"+q.name)
		in := employee.behind(t, q.url, allow(o.Name), good...)
		in.client(t).wantRefused(t, o.Name, viaTransparent)
		wantContains(t, in.leave().Stderr, "refused the ticket")
		employee.behind(t, q.url, append(allow(o.Name), credentialsFlag(t, staffPassword)...), good...).client(t).wantReach(t, o, o.Name, viaTransparent)
	})
}

func TestSquidOverTLSWithAPrivateAuthority(t *testing.T) {
	t.Parallel()
	o, other := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	q := newSquid(t, squidConfig{schemes: []string{"ntlm"}, tls: true})
	flags := append(allow(o.Name, other.Name), credentialsFlag(t, staffPassword)...)

	in := employee.behind(t, q.url, flags)
	in.client(t).wantRefused(t, other.Name, allDoors...)
	wantContains(t, in.leave().Stderr, q.addr, "--upstream-ca")
	wantUntouched(t, other)

	employee.behind(t, q.url, append(flags, "--upstream-ca", q.caFile)).client(t).wantReach(t, o, o.Name, viaHTTP, viaTransparent)
	employee.behind(t, q.url, flags, "SSL_CERT_FILE="+q.caFile).client(t).wantReach(t, o, o.Name, viaHTTP, viaTransparent)
}

func TestSquidTunnelsTo443Only(t *testing.T) {
	t.Parallel()
	o, q := testenv.NewOrigin(t).TCP(22, nil), newSquid(t, squidConfig{})
	in := employee.behind(t, q.url, allow(o.Name+":22"))
	_, err := in.client(t).open(viaConnect, o.Name+":22")
	wantRefusal(t, err, http.StatusBadGateway)
	wantContains(t, in.leave().Stderr, q.addr, "ERR_ACCESS_DENIED", "port 443 only")
	wantUntouched(t, o)
}

func TestSquidThatSignsAgain(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	o := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil)
	q := newSquid(t, squidConfig{schemes: []string{"ntlm"}, bump: true}, o)
	const script = `curl -fs "$0" || echo untrusted; curl -fsS --cacert "$1" "$0"; curl -fsS --noproxy '*' --cacert "$1" "$0"`
	cmd := employee.command(t, append(allow(o.Name), credentialsFlag(t, staffPassword)...), "sh", "-ec", script, "https://"+o.Name, q.caFile)
	wantClean(t, testenv.Run(t, withEnv(cmd, "HTTPS_PROXY="+q.url)), "untrusted\n"+hello(o)+hello(o))
}

func TestSquidAddressInTheClientsSettings(t *testing.T) {
	// The client has no password, and the last line looks for it.
	const script = `curl -fsS -x "$0" "https://$1"; curl -fsS -x "$0" "http://$1"; curl -fs -x "$0" "https://$2" || echo refused
		env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >&2 2>/dev/null || true`
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "curl")
		o, denied := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		q, log := newSquid(t, squidConfig{schemes: []string{"ntlm"}}, o), tempPath(t, "log")
		address := url.URL{Scheme: "http", Host: q.addr, User: url.UserPassword(staffUser, staffPassword)}
		cmd := s.command(t, append(allow(o.Name), "--verbose", "--log", log), "sh", "-ec", script, q.url, o.Name, denied.Name)
		got := testenv.Run(t, withEnv(cmd, "HTTPS_PROXY="+address.String()))
		wantContains(t, got.Stdout, hello(o)+hello(o)+"refused\n")
		wantContains(t, got.Stderr, "--allow "+denied.Name)
		wantAbsent(t, got.Stdout+got.Stderr+readFile(t, log), "hunter2%20")
		wantUntouched(t, denied)
	})
}

func TestSquidThatLeadsBackToPostern(t *testing.T) {
	t.Parallel()
	host, _ := testenv.HostAddrs()
	o, port := testenv.NewOrigin(t).HTTP(nil), newPort()
	q := newSquid(t, squidConfig{rules: fmt.Sprintf("cache_peer %s parent %s 0 no-query no-digest no-netdb-exchange connect-fail-limit=1000\nnever_direct allow all", host, port)})
	addr := host.String() + ":" + port
	d, c := serve(t, employee, addr, "--listen", addr, "--allow-client", "0.0.0.0/0", "--allow", o.Name, "--upstream", q.url)
	for via, scheme := range map[door]string{viaHTTP: "http://", viaConnect: "https://"} {
		eventually(t, func() error { // Squid takes its parent for dead until it has probed it
			_, err := c.get(via, scheme+o.Name)
			if body := wantRefusal(t, err, http.StatusBadGateway).body; !strings.Contains(body, q.addr+" answered 508") {
				return err
			}
			return nil
		})
		d.expect("in a loop")
	}
	wantUntouched(t, o)
}

func TestCompanySettingsThatCannotWork(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ flag, value, says string }{
		{"--upstream", "http://me:hunter2@wpad.test/wpad.dat", "PAC script"},
		{"--upstream-credentials", "me:hunter2", "takes a file"},
		{"--upstream-credentials", writeFile(t, tempPath(t, "login"), "hunter2\n"), "USER:PASSWORD"},
		{"--upstream-ca", writeFile(t, tempPath(t, "ca"), "hunter2\n"), "no certificate"},
	} {
		got := employee.run(t, []string{c.flag, c.value}, "echo", "ran")
		wantFailure(t, got, c.flag, c.says)
		wantAbsent(t, got.Stderr, "hunter2")
	}
}
