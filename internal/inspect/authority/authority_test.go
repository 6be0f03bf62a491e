package authority

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strconv"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestCAIsLimitedToItsHosts(t *testing.T) {
	for _, r := range []struct {
		hosts    []string
		host     string
		accepted bool
	}{
		{[]string{"a.test"}, "a.test", true},
		{[]string{"a.test"}, "x.y.a.test", true},
		{[]string{"a.test"}, "ba.test", false},
		{[]string{"a.test"}, "203.0.113.1", false},
		{[]string{"a.test"}, "2001:db8::1", false},
		{[]string{"203.0.113.1"}, "203.0.113.1", true},
		{[]string{"203.0.113.1"}, "203.0.113.2", false},
		{[]string{"203.0.113.1"}, "a.test", false},
		{[]string{"a.test", "2001:db8::1"}, "2001:db8::1", true},
		{[]string{"localhost"}, "::1", true},
		{[]string{"127.0.0.1"}, "localhost", true},
		{nil, "a.test", false},
	} {
		ca := must(New(r.hosts))
		roots := x509.NewCertPool()
		roots.AddCert(ca.Leaf)
		leaf := must(must(Use(ca)).Leaf(r.host))
		_, err := leaf.Leaf.Verify(x509.VerifyOptions{DNSName: r.host, Roots: roots})
		invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
		if r.accepted && err != nil || !r.accepted && invalid.Reason != x509.CANotAuthorizedForThisName {
			t.Errorf("%s under a CA for %q: got %v", r.host, r.hosts, err)
		}
	}
}

func TestUseRefuses(t *testing.T) {
	for want, certificate := range map[string]*x509.Certificate{
		"the certificate is not a CA's":              {NotAfter: time.Now().Add(time.Hour)},
		"the CA's certificate expired on 2020-01-02": {IsCA: true, NotAfter: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)},
	} {
		if _, err := Use(&tls.Certificate{Leaf: certificate}); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyAnIntermediateIsSentAlong(t *testing.T) {
	root := must(New([]string{"a.test"}))
	other := must(New([]string{"a.test"}))
	intermediate := must(sign(other.Leaf, root.Leaf, other.PrivateKey.(*ecdsa.PrivateKey), root.PrivateKey))
	for ca, want := range map[*tls.Certificate]int{root: 1, intermediate: 2} {
		if got := len(must(must(Use(ca)).Leaf("a.test")).Certificate); got != want {
			t.Errorf("the chain has %d certificates, want %d", got, want)
		}
	}
}

func TestLeavesAreCached(t *testing.T) {
	a := must(Use(must(New([]string{"test"}))))
	first := must(a.Leaf("a.test"))
	if must(a.Leaf("a.test")) != first {
		t.Error("a fresh leaf was made again")
	}
	first.Leaf.NotAfter = time.Now().Add(leafLife/2 - time.Minute)
	if must(a.Leaf("a.test")) == first {
		t.Error("a leaf past half its life was kept")
	}
	for i := range maxLeaves - 1 {
		a.leaves[strconv.Itoa(i)] = first
	}
	must(a.Leaf("b.test"))
	if len(a.leaves) != 1 {
		t.Errorf("a full cache now holds %d leaves", len(a.leaves))
	}
}
