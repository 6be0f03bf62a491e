package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/netip"
	"time"
)

const (
	trustDir  = worldDir + "/trust"
	trustFile = trustDir + "/ca.pem"
)

// worldCA signs for every origin. It is set before the first test.
var worldCA *authority

// trustEnv makes common clients trust worldCA.
func trustEnv() []string {
	env := []string{"SSL_CERT_DIR=" + trustDir}
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"} {
		env = append(env, name+"="+trustFile)
	}
	return env
}

func startAuthority() (err error) {
	if worldCA, err = newAuthority("testenv"); err != nil {
		return err
	}
	return replaceFile(trustFile, worldCA.pem())
}

// An authority's key never leaves memory.
type authority struct{ root tls.Certificate }

func newAuthority(name string) (*authority, error) {
	root, err := sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true,
	}, nil)
	return &authority{root}, err
}

func (a *authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Leaf.Raw})
}

// serverConfig holds a certificate for name, the names one below it, and addrs.
func (a *authority) serverConfig(name string, addrs ...netip.Addr) (*tls.Config, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{name, "*." + name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, addr := range addrs {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	}
	leaf, err := sign(template, &a.root)
	return &tls.Config{Certificates: []tls.Certificate{leaf}}, err
}

// sign issues template with a new key. With no parent it signs itself.
func sign(template *x509.Certificate, parent *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
