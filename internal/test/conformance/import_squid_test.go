//go:build linux

package conformance

import (
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// Each set of rules makes a real Squid serve one origin and refuse the other.
// The import must do the same, or stop.
func TestImportAgreesWithSquid(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ rules, stopsAt string }{
		"http_access":       {rules: "http_access deny !ok"},
		"every client":      {rules: "acl any src 0.0.0.0/0\nhttp_access allow ok\nhttp_access deny any"},
		"method":            {rules: "acl read method GET\nhttp_access deny read !ok"},
		"miss_access":       {rules: "miss_access allow ok\nmiss_access deny all", stopsAt: "miss_access"},
		"http_reply_access": {rules: "http_reply_access deny !ok", stopsAt: "http_reply_access"},
		"never_direct":      {rules: "never_direct allow !ok", stopsAt: "never_direct"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			served, refused := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
			rules := "acl ok dstdomain " + served.Name + "\n" + c.rules
			q := newSquid(t, squidConfig{rules: rules}, served, refused)
			conf := writeFile(t, tempPath(t, "squid.conf"), "acl tls port 443\nhttp_access deny CONNECT !tls\n"+rules+"\nhttp_access allow all\n")
			imported := testenv.Run(t, testenv.Ordinary.Command(t, testenv.Postern(t), "import", "--from", "squid", conf))
			if c.stopsAt != "" {
				wantFailure(t, imported, c.stopsAt)
			}
			config := writeFile(t, tempPath(t, "postern.yaml"), imported.Stdout)
			for o, want := range map[*testenv.Origin]bool{served: true, refused: false} {
				got := testenv.Run(t, testenv.Ordinary.Command(t, "curl", "-fsS", "--proxy", q.url, "http://"+o.Name+"/"))
				if (got.Status == 0) != want {
					t.Errorf("Squid should serve it: %v, but %v", want, got)
				}
				if c.stopsAt != "" {
					continue
				}
				got = testenv.Run(t, testenv.Ordinary.Command(t, testenv.Postern(t), "check", "--config", config, o.Name+":80"))
				if (got.Status == 0) != want {
					t.Errorf("postern should allow it: %v, but %v under\n%s", want, got, imported.Stdout)
				}
			}
		})
	}
}

func TestImportTakesTheStockSquidConf(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "squid")
	const stock = "/etc/squid/squid.conf"
	if text, _ := os.ReadFile(stock); !strings.Contains(string(text), "WELCOME TO SQUID") {
		t.Skip("this machine's squid.conf is not Debian's")
	}
	got := testenv.Run(t, testenv.Ordinary.Command(t, testenv.Postern(t), "import", "--from", "squid", stock))
	if got.Status != 0 || !strings.Contains(got.Stdout, "allow: []") {
		t.Error(got)
	}
}
