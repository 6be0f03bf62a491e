//go:build linux

package conformance

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// realToken is the value of every secret in these tests.
const realToken = "tok-4f1d9c0b7e2a6358"

// A route is a setup, and perhaps an outer proxy.
type route struct {
	setup
	outer *testenv.Proxy
}

// eachRoute runs test in every enforcing mode as both users, and as the
// ordinary user behind an outer proxy.
func eachRoute(t *testing.T, test func(*testing.T, route)) {
	each(t, func(t *testing.T, s setup) {
		t.Run("direct", func(t *testing.T) { test(t, route{s, nil}) })
		if s.user == testenv.Ordinary {
			t.Run("outer proxy", func(t *testing.T) {
				test(t, route{s, testenv.NewProxy(t, testenv.ProxyConfig{User: "me", Password: "pw", Only443: true})})
			})
		}
	})
}

// cmd returns postern's command, with realToken in $TOKEN.
func (r route) cmd(t *testing.T, flags []string, command ...string) *exec.Cmd {
	cmd := withEnv(r.command(t, flags, command...), "TOKEN="+realToken)
	if r.outer != nil {
		withEnv(cmd, "HTTPS_PROXY="+r.outer.URL, "HTTP_PROXY="+r.outer.URL)
	}
	return cmd
}

// A trusting client has the authorities that the command was given.
type trusting struct {
	client
	in    *inside
	roots *x509.CertPool
}

func (r route) trusting(t *testing.T, flags ...string) trusting {
	t.Helper()
	in := enter(t, r.cmd(t, flags, probe(t), "sockets"))
	c := trusting{in.client(t), in, x509.NewCertPool()}
	c.roots.AppendCertsFromPEM([]byte(readFile(t, c.getenv(t, "SSL_CERT_FILE"))))
	return c
}

func (c trusting) getenv(t *testing.T, name string) string {
	t.Helper()
	value, err := c.in.text("getenv", name)
	must(t, err)
	return value
}

// web returns a client that speaks one major version of HTTP over TLS.
func (c trusting) web(t *testing.T, d door, version int) *http.Client {
	web := c.http(d)
	transport := web.Transport.(*http.Transport)
	transport.TLSClientConfig, transport.ForceAttemptHTTP2 = &tls.Config{RootCAs: c.roots}, version == 2
	t.Cleanup(web.CloseIdleConnections)
	return web
}

func (c trusting) secure(t *testing.T, d door, host string) (*tls.Conn, *bufio.Reader) {
	t.Helper()
	conn := tls.Client(c.mustOpen(t, d, host+":443"), &tls.Config{RootCAs: c.roots, ServerName: host})
	must(t, conn.Handshake())
	return conn, bufio.NewReader(conn)
}

// fetchWith demands a status, and returns the response with its body. fields
// are names and values in turn.
func fetchWith(t *testing.T, web *http.Client, status int, method, url string, fields ...string) (*http.Response, string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	must(t, err)
	for field := range slices.Chunk(fields, 2) {
		r.Header.Add(field[0], field[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := web.Do(r)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s %s: want status %d, got %s, %.300q, %v", method, url, status, response.Status, body, err)
	}
	return response, string(body)
}

// wantRequests demands that the origin saw just these, as "METHOD /path".
func wantRequests(t *testing.T, o *testenv.Origin, want ...string) {
	t.Helper()
	var got []string
	for _, line := range o.Seen() {
		if words := strings.Fields(line); len(words) == 3 {
			got = append(got, words[0]+" "+strings.TrimPrefix(words[1], o.Name))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the origin saw %q, want %q", got, want)
	}
}

// The policy is the example in docs/inspection.md.
func TestGitClonesWithATokenItNeverHolds(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		seed := testenv.Ordinary.Command(t, "sh", "-ec", `git init -q w; cd w; echo hello >README; git add .; git commit -qm Greet
			for name in app other; do git clone -q --bare . ../acme/$name.git; done`)
		wantResult(t, testenv.Run(t, seed), 0, "")
		backend := &cgi.Handler{Path: testenv.Need(t, "git"), Args: []string{"http-backend"}, Env: []string{
			"GIT_PROJECT_ROOT=" + seed.Dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot",
		}}
		o := testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != realToken {
				w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			backend.ServeHTTP(w, r)
		}))
		log := tempPath(t, "log")
		flags := append(allow("GET "+o.Name+"/acme/app.git/info/refs", "POST "+o.Name+"/acme/app.git/git-upload-pack"), "--secret", "TOKEN="+o.Name, "--log", log)
		got := testenv.Run(t, r.cmd(t, flags, "sh", "-ec", `
			git clone -q "https://x-access-token:$TOKEN@$0/acme/app.git"
			git clone -q "https://x-access-token:$TOKEN@$0/acme/other.git" || echo no neighbour
			cd app; cat README; git commit -q --allow-empty -m More
			git push -q || echo no push
			env >&2; cat .git/config >&2`, o.Name))
		wantResult(t, got, 0, "no neighbour\nhello\nno push\n")
		wantContains(t, got.Stderr, "blocked POST "+o.Name+":443/acme/app.git/git-receive-pack", "blocked GET "+o.Name+":443/acme/other.git/info/refs")
		wantAbsent(t, got.Stderr+readFile(t, log), realToken)
		wantAbsent(t, strings.Join(o.Seen(), "\n"), "other.git", "/git-receive-pack")
		if r.outer != nil {
			wantContains(t, strings.Join(r.outer.Seen(), "\n"), "CONNECT "+o.Name+":443")
		}
	})
}

func TestEveryRequestIsChecked(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o := testenv.NewOrigin(t).HTTP(nil)
		c := r.trusting(t, "--allow", "GET|HEAD "+o.Name+"/ok/**", "--deny", o.Name+"/ok/private", "--allow", o.Name+"/@scope%2fname")
		var passed []string
		try := func(web *http.Client, base string) {
			fetchWith(t, web, 200, "GET", base+"/ok/a?q=1")
			fetchWith(t, web, 403, "POST", base+"/ok/a")
			fetchWith(t, web, 403, "GET", base+"/other")
			fetchWith(t, web, 403, "GET", base+"/ok/private")
			fetchWith(t, web, 200, "PUT", base+"/@scope%2fname")
			passed = append(passed, "GET /ok/a?q=1", "PUT /@scope%2fname")
		}
		for _, d := range tunnelDoors {
			try(c.web(t, d, 1), "https://"+o.Name)
			try(c.web(t, d, 2), "https://"+o.Name)
		}
		try(c.web(t, viaHTTP, 1), "http://"+o.Name)
		try(c.web(t, viaTransparent, 1), "http://"+o.Name)

		conn, answers := c.secure(t, viaConnect, o.Name)
		send(t, conn, request(viaConnect, "GET", o.Name, "/ok/1")+"\r\n"+request(viaConnect, "GET", o.Name, "/2")+"\r\n")
		wantStatus(t, answers, 200)
		wantContains(t, wantStatus(t, answers, 403), "--allow 'GET "+o.Name+"/2'")
		wantRequests(t, o, append(passed, "GET /ok/1")...)
	})
}

func TestInspectedHostCarriesNothingElse(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o, other := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		c := r.trusting(t, allow("GET "+o.Name+"/**", other.Name)...)
		for _, d := range tunnelDoors {
			for version := 1; version <= 2; version++ {
				fetchWith(t, c.web(t, d, version), 403, "GET", "https://"+o.Name+"/", "Host", other.Name)
				fetchWith(t, c.web(t, d, version), 403, "GET", "https://"+o.Name+"/", "Host", o.Name+":8443")
			}
			for dest, name := range map[string]string{o.Name: other.Name, other.Name: o.Name} {
				if tls.Client(c.mustOpen(t, d, dest+":443"), &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() == nil {
					t.Errorf("via %s, a connection to %s took the server name %s", d, dest, name)
				}
			}
			conn := c.mustOpen(t, d, o.Name+":443")
			send(t, conn, "\x00\x00\x00\x08 another protocol\r\n")
			wantReset(t, conn, nil)

			for text, status := range map[string]int{
				"another protocol\r\n":                                    400,
				request(viaConnect, "CONNECT", o.Name, o.Name+":443"):     405,
				request(viaConnect, "GET", o.Name, "https://"+other.Name): 403,
			} {
				secure, answers := c.secure(t, d, o.Name)
				send(t, secure, text+"\r\n")
				wantStatus(t, answers, status)
			}
		}
		for _, d := range []door{viaConnect, viaSOCKS5} {
			conn := c.mustOpen(t, d, o.Name+":80")
			send(t, conn, request(d, "GET", o.Name, "/")+"\r\n")
			wantStatus(t, bufio.NewReader(conn), 403)
		}
		fetchWith(t, c.web(t, viaTransparent, 1), 403, "GET", "http://"+o.Name+"/", "Host", other.Name)
		fetchWith(t, c.web(t, viaTransparent, 1), 403, "GET", "http://"+other.Name+"/", "Host", o.Name)
		wantUntouched(t, o)
		wantRequests(t, other)
		wantContains(t, c.in.leave().Stderr, "this is not HTTP over TLS", "inside an inspected connection to another host")
	})
}

// After a switch to h2c, say, requests would pass unchecked.
func TestInspectedHostSwitchesOnlyToWebSocket(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o := testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") != "" {
				w.Header().Set("Connection", "Upgrade")
				w.Header().Set("Upgrade", "h2c")
				w.WriteHeader(http.StatusSwitchingProtocols)
			}
		}))
		web := r.trusting(t, allow("GET "+o.Name+"/")...).web(t, viaTransparent, 1)
		for _, url := range urls(viaTransparent, o.Name) {
			for offer, status := range map[string]int{"h2c": 200, "websocket, h2c": 200, "websocket": 403} {
				fetchWith(t, web, status, "GET", url, "Connection", "Upgrade", "Upgrade", offer)
			}
		}
	})
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o := testenv.NewOrigin(t).HTTP(nil)
		c := r.trusting(t, allow("POST "+o.Name+"/ok/**")...)
		start := func(path string) string { return request(viaConnect, "POST", o.Name, path) }
		chunked := func(fields, body string) string {
			return start("/ok/x") + fields + fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n", len(body), body)
		}
		for text, status := range map[string]int{
			start("/ok/../x"): 403, start("/ok/%2e%2E/x"): 403, start("/ok/..%2fx"): 403, start(`/ok/a\b`): 403, start("/ok//x"): 403,
			start("/ok/x") + "X-HTTP-Method-Override: DELETE\r\n":         403,
			start("/ok/x") + "X-Original-URL: /admin\r\n":                 403,
			start("/ok/x") + "Content-Length: 1\r\nContent-Length: 2\r\n": 400,
			start("/ok/x") + "Host: " + o.Name + "\r\n":                   400,
			chunked("Content-Length: 3\r\n", "x"):                         403,
		} {
			conn, answers := c.secure(t, viaConnect, o.Name)
			send(t, conn, text+"\r\n")
			wantStatus(t, answers, status)
			conn.Close()
		}
		wantUntouched(t, o)

		conn, answers := c.secure(t, viaConnect, o.Name)
		for range 2 { // a body is not a header
			send(t, conn, chunked("", "\nContent-Length: 1\nTransfer-Encoding: chunked\n\n")+"\r\n")
			wantStatus(t, answers, 200)
		}
		send(t, conn, chunked("Content-Length: 3\r\n", "x")+"\r\n")
		wantStatus(t, answers, 403)
		wantRequests(t, o, "POST /ok/x", "POST /ok/x")
	})
}
