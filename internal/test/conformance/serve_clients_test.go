//go:build linux

package conformance

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

func TestServeIsNoOpenRelayByAccident(t *testing.T) {
	t.Parallel()
	own, _ := testenv.HostAddrs()
	run := func(flags ...string) testenv.Result {
		return testenv.Run(t, testenv.Ordinary.Command(t, testenv.Postern(t), append([]string{"serve"}, flags...)...))
	}
	for _, host := range []string{"", "0.0.0.0", "[::]", own.String(), testenv.NewName(t, own)} {
		wantFailure(t, run("--listen", host+":"+newPort()), "--allow-client", "--client-credentials")
	}
	wantFailure(t, run("--listen", ":"+newPort(), "--client-credentials", os.DevNull), "no USER:PASSWORD")
	got := run("--listen", ":"+newPort(), "--client-credentials", "ci:hunter2")
	wantFailure(t, got, "takes a file")
	wantAbsent(t, got.Stderr, "hunter2")
}

func TestServeAllowClient(t *testing.T) {
	t.Parallel()
	own, _ := testenv.HostAddrs()
	o, port := testenv.NewOrigin(t).HTTP(nil), newPort()
	file := writeFile(t, tempPath(t, "config"), "allow_client: "+own.String())
	d, loopback := serve(t, setup{user: testenv.Ordinary}, ":"+port, "--listen", ":"+port, "--config", file, "--allow", o.Name)
	loopback.proxy = "127.0.0.1:" + port
	s := served{dialogue: d, client: clientAt(t, own.String()+":"+port)}

	loopback.wantRefused(t, o.Name, proxyDoors...)
	s.expect("--allow-client 127.0.0.1")
	wantUnknown(t, o)
	s.wantReach(t, o, o.Name, proxyDoors...)

	writeFile(t, file, "")
	s.signal(unix.SIGHUP, "the old policy stays: listening on")
	loopback.wantRefused(t, o.Name, proxyDoors...)

	writeFile(t, file, "allow_client: 127.0.0.0/8")
	s.signal(unix.SIGHUP, "reloaded:")
	loopback.wantReach(t, o, o.Name, proxyDoors...)
	s.wantRefused(t, o.Name, proxyDoors...)
}

// curlEachDoor returns how many of the three doors served the origin's greeting.
func curlEachDoor(t *testing.T, proxy string, o *testenv.Origin) (greeted int) {
	t.Helper()
	for _, way := range [][2]string{{"http://", "http://"}, {"http://", "https://"}, {"socks5h://", "http://"}} {
		if testenv.Run(t, testenv.Ordinary.Command(t, "curl", "-sS", "-x", way[0]+proxy, way[1]+o.Name)).Stdout == hello(o) {
			greeted++
		}
	}
	return greeted
}

func TestServeClientCredentials(t *testing.T) {
	t.Parallel()
	var leaked atomic.Bool
	o := testenv.NewOrigin(t)
	o.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		leaked.CompareAndSwap(false, r.Header.Get("Proxy-Authorization")+r.Header.Get("Authorization") != "")
		_, _ = io.WriteString(w, hello(o))
	}))
	file, log := writeFile(t, tempPath(t, "clients"), "ci:hunter2\n"), tempPath(t, "log")
	s := startService(t, "--allow", o.Name, "--client-credentials", file, "--allow-client", "127.0.0.1", "--log", log, "--verbose")
	want := func(login string, doors int) {
		t.Helper()
		if got := curlEachDoor(t, login+s.proxy, o); got != doors {
			t.Errorf("%q opened %d doors, want %d", login, got, doors)
		}
	}

	_, plain := s.get(viaHTTP, "http://"+o.Name)
	_, connect := s.open(viaConnect, o.Name+":443")
	for _, err := range []error{plain, connect} {
		wantContains(t, wantRefusal(t, err, http.StatusProxyAuthRequired).header.Get("Proxy-Authenticate"), "Basic realm=")
	}
	for _, login := range []string{"", "ci:hunter@", "other:hunter2@", "ci:@"} {
		want(login, 0)
	}
	outsider := testenv.Run(t, testenv.Ordinary.Command(t, "curl", "-s", "--interface", "127.0.0.2", "-x", "http://ci:hunter2@"+s.proxy, "http://"+o.Name))
	wantContains(t, outsider.Stdout, "--allow-client")
	wantUnknown(t, o)
	wantContains(t, s.page("/metrics", 200), `{reason="password"} 9`, `{reason="address"} 1`)
	want("ci:hunter2@", 3)

	// A login holds for one request, not for its connection.
	token := base64.StdEncoding.EncodeToString([]byte("ci:hunter2"))
	for _, next := range []string{request(viaHTTP, "GET", o.Name, "/"), "CONNECT " + o.Name + ":443 HTTP/1.1\r\nHost: x\r\n"} {
		conn := s.mustOpen(t, viaHTTP, "")
		send(t, conn, request(viaHTTP, "GET", o.Name, "/")+"Proxy-Authorization: Basic "+token+"\r\n\r\n"+next+"\r\n")
		in := bufio.NewReader(conn)
		for _, status := range []int{http.StatusOK, http.StatusProxyAuthRequired} {
			response, err := http.ReadResponse(in, nil)
			must(t, err)
			wantRefusal(t, refusalOf(response), status)
		}
		conn.Close()
	}

	writeFile(t, file, "ci:rotated\n")
	s.signal(unix.SIGHUP, "reloaded:")
	want("ci:hunter2@", 0)
	want("ci:rotated@", 3)
	s.signal(unix.SIGTERM, "draining")
	wantAbsent(t, s.end().Stdout+readFile(t, log), "hunter", "rotated", token)
	if leaked.Load() {
		t.Error("the origin saw the credentials")
	}
}

// The outer proxy would take the client's login, if that reached it.
func TestServeKeepsALoginFromTheOuterProxy(t *testing.T) {
	t.Parallel()
	o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{User: "ci", Password: "hunter2"})
	s := startService(t, "--allow", o.Name, "--upstream", "http://"+outer.Addr, "--client-credentials", writeFile(t, tempPath(t, "clients"), "ci:hunter2"))
	if curlEachDoor(t, "ci:hunter2@"+s.proxy, o) != 0 || len(outer.Seen()) == 0 {
		t.Errorf("want only refusals by the outer proxy, which saw %q", outer.Seen())
	}
	wantUntouched(t, o)
}

// Gemini CLI fixes the port, so these run alone.
func TestServeAsGeminiProxyCommand(t *testing.T) {
	own, _ := testenv.HostAddrs()
	for _, c := range []struct {
		name, host string
		flags      []string
	}{
		{"on the host", "127.0.0.1", nil},
		{"in a container", own.String(), []string{"--listen", ":8877", "--allow-client", own.String() + "/24"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			o, denied := testenv.NewOrigin(t, testenv.Unlisted).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
			outer := testenv.NewProxy(t, testenv.ProxyConfig{})
			// No shell and no environment; a write to this stdout would block for ever.
			argv := append([]string{"-i", testenv.Postern(t), "serve", "--verbose", "--allow", o.Name, "--upstream", outer.URL}, c.flags...)
			cmd := testenv.Ordinary.Command(t, "env", argv...)
			cmd.Stdout = fullPipe(t)
			wait := testenv.Start(t, cmd)

			eventually(t, func() error {
				if got := testenv.Run(t, testenv.Ordinary.Command(t, "curl", "-s", "http://localhost:8877")); got.Status != 0 {
					return fmt.Errorf("not ready: %v", got)
				}
				return nil
			})
			if seen := outer.Seen(); len(seen) > 0 {
				t.Errorf("readiness waited for the outer proxy: %q", seen)
			}
			sandbox := clientAt(t, c.host+":8877")
			sandbox.wantReach(t, o, o.Name, proxyDoors...)
			sandbox.wantRefused(t, denied.Name, proxyDoors...)
			wantUnknown(t, denied)
			wantAbsent(t, strings.Join(outer.Seen(), "\n"), denied.Name)
			must(t, cmd.Process.Signal(unix.SIGTERM))
			wantResult(t, wait(), 0, "")
		})
	}
}

func fullPipe(t *testing.T) *os.File {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	must(t, err)
	_, err = w.Write(make([]byte, size))
	must(t, err)
	return w
}
