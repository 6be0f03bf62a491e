//go:build linux

package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

// A served is a running postern serve with an admin port.
type served struct {
	*dialogue
	client
	admin string
}

func startService(t *testing.T, flags ...string) served {
	t.Helper()
	addr, admin := "127.0.0.1:"+newPort(), "127.0.0.1:"+newPort()
	d, c := serve(t, setup{user: testenv.Ordinary}, addr, append([]string{"--listen", addr, "--admin", admin}, flags...)...)
	return served{d, c, admin}
}

func (s served) signal(signal unix.Signal, answer string) {
	s.t.Helper()
	must(s.t, s.process.Signal(signal))
	s.expect(answer)
}

func (s served) page(path string, status int) string {
	s.t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}).Get("http://" + s.admin + path)
	must(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		s.t.Errorf("%s: %s, %v; want %d", path, response.Status, err, status)
	}
	return string(body)
}

func TestServeReloads(t *testing.T) {
	t.Parallel()
	kept, dropped, added := testenv.NewOrigin(t).TCP(443, nil), testenv.NewOrigin(t).TCP(443, nil), testenv.NewOrigin(t).HTTP(nil)
	list, log := writeFile(t, tempPath(t, "list"), kept.Name+"\n"+dropped.Name), tempPath(t, "log")
	s := startService(t, "--allow-file", list, "--log", log)
	stays, goes := s.mustOpen(t, viaConnect, kept.Name+":443"), s.mustOpen(t, viaSOCKS5, dropped.Name+":443")

	writeFile(t, list, added.Name+"\nnot a rule!\n")
	s.signal(unix.SIGHUP, "the old policy stays: "+list+":2")
	wantEcho(t, goes)
	s.wantRefused(t, added.Name, proxyDoors...)
	wantUnknown(t, added)
	wantContains(t, s.page("/metrics", 200), "postern_last_reload_successful 0\n")

	must(t, os.Rename(log, log+".1"))
	writeFile(t, list, kept.Name+"\n"+added.Name)
	s.signal(unix.SIGHUP, "reloaded: 2 allow and 0 deny rules")
	wantReset(t, goes, nil)
	wantEcho(t, stays)
	s.wantReach(t, added, added.Name, proxyDoors...)
	wantContains(t, s.page("/metrics", 200), "postern_last_reload_successful 1\n", `postern_reloads_total{result="error"} 1`)

	stays.Close()
	s.signal(unix.SIGTERM, "draining")
	s.end()
	wantContains(t, readFile(t, log), `"event":"reload","error":""`, "closed by a new policy, which blocks "+dropped.Name+":443 (no rule)", `"event":"exit"`)
	wantContains(t, readFile(t, log+".1"), `"event":"start"`, `"event":"reload","error":"`+list)
}

func TestServeNamesWhatAReloadCannotChange(t *testing.T) {
	t.Parallel()
	o, outer := testenv.NewOrigin(t).HTTP(nil), testenv.NewProxy(t, testenv.ProxyConfig{User: "u", Password: "hunter2"})
	file := writeFile(t, tempPath(t, "config"), "")
	s := startService(t, "--config", file)
	writeFile(t, file, fmt.Sprintf("allow: [%s]\nupstream: %s\nca_cert: ca.pem\nverbose: true\n", o.Name, outer.URL))
	s.signal(unix.SIGHUP, "only a restart applies the change to: upstream, ca_cert, verbose\n")
	s.wantReach(t, o, o.Name, proxyDoors...)
	if seen := outer.Seen(); len(seen) > 0 {
		t.Errorf("the outer proxy saw %q", seen)
	}
	wantAbsent(t, s.heard, "hunter2")
}

func TestServeDoesNotReadAPipeTwice(t *testing.T) {
	t.Parallel()
	o := testenv.NewOrigin(t).HTTP(nil)
	for _, script := range []string{
		`exec "$@" --allow-file <(echo $NAME)`,
		`exec "$@" --config <(echo "allow: $NAME")`,
		`POSTERN_ALLOW_FILE=/dev/stdin exec "$@" < <(echo $NAME)`,
		`POSTERN_POLICY='{"allow_file": ["/dev/fd/7"]}' exec "$@" 7< <(echo $NAME)`,
		`mkfifo fifo; echo $NAME >fifo & echo 'allow_file: fifo' >config; exec "$@" --config "$PWD/config"`,
	} {
		addr := "127.0.0.1:" + newPort()
		cmd := testenv.Ordinary.Command(t, "bash", "-c", script, "bash", testenv.Postern(t), "serve", "--listen", addr)
		s := served{dialogue: converse(t, withEnv(cmd, "NAME="+o.Name)), client: clientAt(t, addr)}
		s.expect("listening")
		s.signal(unix.SIGHUP, "can be read only once")
		s.wantReach(t, o, o.Name, viaHTTP)
	}
}

func TestServeDrains(t *testing.T) {
	t.Parallel()
	arrived, answer := make(chan bool, 1), make(chan bool)
	o := testenv.NewOrigin(t).TCP(22, nil).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			arrived <- true
			<-answer
			_, _ = io.WriteString(w, "at last")
		}
	}))
	s := startService(t, "--allow", o.Name+":*", "--drain-timeout", "1h")
	s.page("/healthz", 200)
	silent, tunnel := s.mustOpen(t, viaHTTP, ""), s.mustOpen(t, viaConnect, o.Name+":22")
	idle := s.mustOpen(t, viaHTTP, "", []byte(request(viaHTTP, "GET", o.Name, "/")+"\r\n")...)
	_, err := http.ReadResponse(bufio.NewReader(idle), nil)
	must(t, err)
	slow := s.mustOpen(t, viaHTTP, "", []byte(request(viaHTTP, "GET", o.Name, "/slow")+"\r\n")...)
	receive(t, arrived, "the request")

	s.signal(unix.SIGTERM, "draining")
	s.page("/healthz", 503)
	for _, conn := range []io.Reader{idle, silent} {
		_, err = io.ReadAll(conn)
		must(t, err)
	}
	if _, err := s.dial("tcp", s.proxy); err == nil {
		t.Error("it is still listening")
	}
	wantEcho(t, tunnel)
	close(answer)
	response, err := io.ReadAll(slow)
	must(t, err)
	wantContains(t, string(response), "Connection: close", "at last")
	tunnel.Close()
	if got := s.end(); got.Status != 0 || strings.Contains(got.Stdout, "resetting") {
		t.Error(got)
	}
}

func TestServeCutsTheDrainShort(t *testing.T) {
	t.Parallel()
	o := testenv.NewOrigin(t).TCP(443, nil)
	for timeout, again := range map[string]bool{"50ms": false, "1h": true} {
		s := startService(t, "--allow", o.Name, "--drain-timeout", timeout)
		tunnel := s.mustOpen(t, viaConnect, o.Name+":443")
		if s.signal(unix.SIGTERM, "draining"); again {
			must(t, s.process.Signal(unix.SIGINT))
		}
		s.expect("still open: 1")
		wantReset(t, tunnel, nil)
		if got := s.end(); got.Status != 0 {
			t.Error(got)
		}
	}
}

func TestServeMetrics(t *testing.T) {
	t.Parallel()
	allowed, denied := testenv.NewOrigin(t).TCP(443, nil), testenv.NewOrigin(t).HTTP(nil)
	s := startService(t, "--allow", allowed.Name)
	before := s.page("/metrics", 200)
	tunnel := s.mustOpen(t, viaSOCKS5, allowed.Name+":443")
	wantEcho(t, tunnel)
	wantContains(t, s.page("/metrics", 200), "postern_open_connections 1\n")
	tunnel.Close()
	s.wantRefused(t, denied.Name, viaHTTP)
	wantUnknown(t, denied)

	var after string
	eventually(t, func() error {
		if after = s.page("/metrics", 200); !strings.Contains(after, "postern_open_connections 0\n") {
			return fmt.Errorf("still connected:\n%s", after)
		}
		return nil
	})
	wantContains(t, after, `postern_decisions_total{decision="allow",via="socks5"} 1`, `postern_decisions_total{decision="deny",via="http"} 1`,
		`postern_bytes_total{direction="sent"} 4`, `postern_bytes_total{direction="received"} 4`, `postern_closes_total{result="ok"} 1`)
	wantAbsent(t, after, ".test")
	if strings.Count(before, "\n") != strings.Count(after, "\n") {
		t.Errorf("traffic changed the set of series:\n%s", after)
	}
	format := regexp.MustCompile(`^(# HELP postern_\w+ .+|# TYPE postern_\w+ (counter|gauge)|postern_\w+(\{\w+="[^"]*"(,\w+="[^"]*")*\})? \d+)\n$`)
	for line := range strings.Lines(after) {
		if !format.MatchString(line) {
			t.Errorf("not in the text format: %q", line)
		}
	}
	s.page("/", 404)
}

func TestServeKeepsClientsFromTheAdminPort(t *testing.T) {
	t.Parallel()
	own, own6 := testenv.HostAddrs()
	name := testenv.NewName(t, own)
	for _, rules := range []string{"*:*,0.0.0.0/0:*", "*:*,localhost:*," + own.String() + ":*,[" + own6.String() + "]:*"} {
		port := newPort()
		s := startService(t, "--admin", ":"+port, "--allow", rules, "--allow-private")
		for _, host := range []string{"localhost", "127.0.0.1", "[::1]", "0.0.0.0", own.String(), "[" + own6.String() + "]", name} {
			for _, d := range proxyDoors {
				_, err := s.get(d, "http://"+host+":"+port+"/healthz")
				wantRefusal(t, err, http.StatusForbidden, http.StatusLoopDetected, 1, 2)
			}
		}
		s.admin = own.String() + ":" + port
		wantContains(t, s.page("/metrics", 200), `postern_bytes_total{direction="sent"} 0`)
	}
}
