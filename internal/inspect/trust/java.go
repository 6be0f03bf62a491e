package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

const (
	storeProperty    = "-Djavax.net.ssl.trustStore"
	typeProperty     = storeProperty + "Type"
	passwordProperty = storeProperty + "Password"
	// defaultPassword is Java's. postern's store has none and opens with any, but a
	// store that the command names for itself may need this one.
	defaultPassword = "changeit"
)

// withJavaStore appends to options, since the last setting of a property wins.
func withJavaStore(options, store string) string {
	ours := fmt.Sprintf(`"%s=%s" %s=PKCS12 %s=%s`, storeProperty, store, typeProperty, passwordProperty, defaultPassword)
	return strings.TrimSpace(options + " " + ours)
}

// property returns the last value that options give to a property.
func property(options, name string) (value string, isSet bool) {
	for _, option := range slices.Backward(strings.Fields(options)) {
		if value, ok := strings.CutPrefix(strings.Trim(option, `"'`), name+"="); ok {
			return strings.Trim(value, `"'`), true
		}
	}
	return "", false
}

// javaStore returns a PKCS #12 file with the authorities in bundle, and those that
// Java would have used.
func javaStore(bundle []byte, options, javaHome string) ([]byte, error) {
	var entries []pkcs12.TrustStoreEntry
	known := map[string]bool{}
	add := func(der []byte) {
		if known[string(der)] {
			return
		}
		known[string(der)] = true
		entries = append(entries, pkcs12.TrustStoreEntry{
			// Not parsed: only Raw is written, and Java accepts some certificates that Go refuses.
			Cert:         &x509.Certificate{Raw: der},
			FriendlyName: "ca" + strconv.Itoa(len(entries)),
		})
	}
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			add(block.Bytes)
		}
	}

	original := readOriginalStore(options, javaHome)
	password, _ := property(options, passwordProperty)
	if certificates, err := pkcs12.DecodeTrustStore(original, password); err == nil {
		for _, certificate := range certificates {
			add(certificate.Raw)
		}
	} else {
		for _, der := range scanCertificates(original, known) {
			add(der)
		}
	}
	return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
}

// readOriginalStore returns the trust store that Java would have used, or nil.
func readOriginalStore(options, javaHome string) []byte {
	paths := []string{javaHome + "/lib/security/cacerts", "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	if path, ok := property(options, storeProperty); ok {
		paths = []string{path}
	}
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil {
			return data
		}
	}
	return nil
}

// scanCertificates is for the stores that go-pkcs12 cannot read: JKS, which Debian
// and older JDKs use, and unencrypted PKCS #12 whose password is not known. Both
// hold certificates as plain DER. Known ones are skipped, which saves parsing them.
func scanCertificates(data []byte, known map[string]bool) (found [][]byte) {
	for len(data) > 0 {
		der := leadingSequence(data)
		switch {
		case der != nil && known[string(der)]:
			data = data[len(der):]
		case der != nil && isCertificate(der):
			found = append(found, der)
			data = data[len(der):]
		default:
			data = data[1:]
		}
	}
	return found
}

// leadingSequence returns the start of data if that has a certificate's shape: a
// DER sequence that begins with another, each with two bytes of length.
func leadingSequence(data []byte) []byte {
	const headerSize = 4
	tag := []byte{0x30, 0x82}
	if len(data) < 2*headerSize || !bytes.HasPrefix(data, tag) || !bytes.HasPrefix(data[headerSize:], tag) {
		return nil
	}
	size := headerSize + int(binary.BigEndian.Uint16(data[len(tag):]))
	if size > len(data) {
		return nil
	}
	return data[:size]
}

func isCertificate(der []byte) bool {
	_, err := x509.ParseCertificate(der)
	return err == nil
}
