package kerberos

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestProfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "krb5.conf")
	p := loadProfile(write(t, path, `
[libdefaults]
	# default_realm = OLD.TEST
	default_ccache_name = KEYRING:persistent:%{uid}
	dns_lookup_kdc = false
[realms]
	CORP.TEST = {
		auth_to_local_names = {
			kdc = nested.test
		}
		kdc = a.test
		kdc = [2001:db8::1]:750
		kdc = https://gateway.test/
	}
[domain_realm]
	.lab.test = LAB.TEST
`))
	c := &Client{profile: p}
	if got := c.locate(t.Context(), "CORP.TEST"); !slices.Equal(got, []string{"a.test:88", "[2001:db8::1]:750"}) {
		t.Errorf("KDCs: %q", got)
	}
	if p.realmOf("proxy.eu.lab.test") != "LAB.TEST" || p.realmOf("proxy.test") != "" || p.names("OLD.TEST") || p.usesDNS() {
		t.Errorf("got %q", p)
	}
	if _, err := loadCache(p.defaultCache()); err == nil || !strings.Contains(err.Error(), "only file caches") {
		t.Errorf("got %v", err)
	}
	loadProfile(write(t, path, "include "+path)) // ends
}

const emptyCache = "\x05\x04\x00\x00" + "\x00\x00\x00\x01\x00\x00\x00\x01" + "\x00\x00\x00\x01R" + "\x00\x00\x00\x01u"

func TestCacheNames(t *testing.T) {
	dir := t.TempDir()
	path := write(t, filepath.Join(dir, "tkt2"), emptyCache)
	write(t, filepath.Join(dir, "primary"), "tkt2\n")
	for _, name := range []string{path, "FILE:" + path, "DIR:" + dir, "DIR::" + path} {
		if c, err := loadCache(name); err != nil || c.owner.realm != "R" {
			t.Errorf("%s: %+v, %v", name, c, err)
		}
	}
	if _, err := loadCache(dir); err == nil {
		t.Error("a directory was read as a file")
	}
}

func FuzzCache(f *testing.F) {
	f.Add([]byte(emptyCache + emptyCache[4:] + emptyCache[4:] + strings.Repeat("\xff", 64)))
	f.Add([]byte(emptyCache[:9]))
	f.Fuzz(func(_ *testing.T, data []byte) { parseCache(data) })
}
