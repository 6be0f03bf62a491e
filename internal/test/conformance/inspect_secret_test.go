//go:build linux

package conformance

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// keyRecorder serves an origin that passes on each X-Key and Basic password, and
// echoes the first in every kind of header.
func keyRecorder(t *testing.T) (*testenv.Origin, <-chan string) {
	keys := make(chan string, 16)
	return testenv.NewOrigin(t).HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		_, password, _ := r.BasicAuth()
		keys <- key + password
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		w.Header().Set("Echo", key)
		w.Header().Set("Trailer", "Late-Echo")
		_, _ = fmt.Fprint(w, "body")
		w.Header().Set("Late-Echo", key)
	})), keys
}

func TestSecretGoesOnlyToItsHosts(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o, keys := keyRecorder(t)
		inspected, inspectedKeys := keyRecorder(t)
		unlisted := testenv.NewOrigin(t).HTTP(nil)
		c := r.trusting(t, "--allow", o.Name, "--allow", inspected.Name+"/**", "--secret", "TOKEN="+o.Name+","+o.Name+":80,"+unlisted.Name)
		placeholder := c.getenv(t, "TOKEN")
		want := func(from <-chan string, key string) {
			t.Helper()
			if got := receive(t, from, "a request"); got != key {
				t.Errorf("the origin got %q, want %q", got, key)
			}
		}
		for _, d := range tunnelDoors {
			for version := 1; version <= 2; version++ {
				web, url := c.web(t, d, version), "https://"+o.Name+"/"
				response, _ := fetchWith(t, web, 200, "GET", url, "X-Key", "Bearer "+placeholder)
				want(keys, "Bearer "+realToken)
				if echoes := response.Header.Get("Echo") + response.Trailer.Get("Late-Echo"); echoes != strings.Repeat("Bearer "+placeholder, 2) {
					t.Errorf("the echoes are %q", echoes)
				}
				fetchWith(t, web, 200, "GET", url, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+placeholder)))
				want(keys, realToken)
				fetchWith(t, web, 200, "GET", url+"?to=https://"+inspected.Name, "X-Key", placeholder)
				want(keys, realToken)
				want(inspectedKeys, placeholder)
				fetchWith(t, web, 400, "TRACE", url, "X-Key", placeholder)
			}
		}
		for _, d := range []door{viaHTTP, viaTransparent} {
			fetchWith(t, c.web(t, d, 1), 200, "GET", "http://"+o.Name+"/", "X-Key", placeholder)
			want(keys, placeholder)
		}
		c.wantRefused(t, unlisted.Name, allDoors...)
		wantUnknown(t, unlisted)
	})
}

func TestSecretNeedsAVerifiedOrigin(t *testing.T) {
	eachRoute(t, func(t *testing.T, r route) {
		o := testenv.NewOrigin(t).HTTP(nil)
		name := "too.deep." + o.Name // for its certificate
		c := r.trusting(t, "--allow", name, "--secret", "TOKEN="+name)
		for version := 1; version <= 2; version++ {
			fetchWith(t, c.web(t, viaConnect, version), 502, "GET", "https://"+name+"/", "X-Key", c.getenv(t, "TOKEN"))
		}
		wantRequests(t, o)
		wantContains(t, c.in.leave().Stderr, name+":443 failed: tls: failed to verify certificate")
	})
}

// shownByProc returns the arguments and variables of a process and all below it.
func shownByProc(pid string) (text string) {
	for _, name := range []string{"cmdline", "environ"} {
		data, _ := os.ReadFile("/proc/" + pid + "/" + name) // it may have ended
		text += string(data)
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			text += shownByProc(child)
		}
	}
	return text
}

func TestSecretIsNowhereToBeRead(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		log := tempPath(t, "log")
		flags := []string{"--secret", "TOKEN=a.test", "--secret", "LONGER=a.test", "--log", log, "--verbose"}
		cmd := route{setup: s}.cmd(t, flags, "sh", "-c", `test "$0 $COPY" = "$TOKEN Bearer $TOKEN" && env && "$1" sockets`, realToken, probe(t))
		in := enter(t, withEnv(cmd, "COPY=Bearer "+realToken, "LONGER="+realToken+"-suffix", "LONGER_COPY="+realToken+"-suffix"))
		in.client(t)
		shown := shownByProc(fmt.Sprint(cmd.Process.Pid))
		wantContains(t, shown, "--secret", "TOKEN=***")
		got := in.leave()
		wantContains(t, got.Stdout, "TOKEN=postern_")
		wantAbsent(t, shown+got.Stdout+got.Stderr+readFile(t, log), realToken, "-suffix")
	})
}

func TestSecretMistakes(t *testing.T) {
	t.Parallel()
	for mention, flags := range map[string][]string{
		"empty or not set": {"--secret", "UNSET=a.test"},
		"NAME=HOST":        {"--secret", realToken},
		"not kept secret":  {"--secret", "TOKEN=" + realToken},
		"stands in a rule": {"--secret", "TOKEN=a.test", "--allow", "a.test/" + realToken},
		"come hosts":       {"--secret", "TOKEN=*"},
		"no proxy":         {"--secret", "TOKEN=a.test", "--mode", "off"},
	} {
		got := testenv.Run(t, route{setup: setup{user: testenv.Ordinary}}.cmd(t, flags, "echo", "ran"))
		wantFailure(t, got, mention)
		wantAbsent(t, got.Stderr, realToken)
	}
}
