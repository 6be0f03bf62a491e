package trust

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"os"
	"strconv"
	"strings"
)

const (
	storeProperty = "-Djavax.net.ssl.trustStore"
	storePassword = "changeit" // Java's default; it guards nothing
)

// withJavaStore appends to options, since the last setting of a property wins.
func withJavaStore(options, store string) string {
	return strings.TrimSpace(options + ` "` + storeProperty + "=" + store + `" ` + storeProperty + "Type=JKS " + storeProperty + "Password=" + storePassword)
}

// javaStore returns a JKS file with the authorities in bundle, and those that Java would have used.
func javaStore(bundle []byte, options, javaHome string) []byte {
	stores := []string{javaHome + "/lib/security/cacerts", "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	for option := range strings.FieldsSeq(options) {
		if path, ok := strings.CutPrefix(strings.Trim(option, `"'`), storeProperty+"="); ok {
			stores = []string{strings.Trim(path, `"'`)}
		}
	}
	var certificates [][]byte
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	known := map[string]bool{}
	for _, der := range certificates {
		known[string(der)] = true
	}
	for _, path := range stores {
		if data, err := os.ReadFile(path); err == nil {
			return encodeJKS(append(certificates, certificatesIn(data, known)...))
		}
	}
	return encodeJKS(certificates)
}

// certificatesIn finds those not yet known in a JKS or unencrypted PKCS #12 file,
// both of which hold them as they are.
func certificatesIn(data []byte, known map[string]bool) (found [][]byte) {
	sequence := []byte{0x30, 0x82} // with two bytes of length
	for i := 0; i+6 < len(data); i++ {
		end := i + 4 + int(binary.BigEndian.Uint16(data[i+2:]))
		if !bytes.HasPrefix(data[i:], sequence) || !bytes.HasPrefix(data[i+4:], sequence) || end > len(data) {
			continue
		}
		if der := data[i:end]; known[string(der)] {
			i = end - 1
		} else if _, err := x509.ParseCertificate(der); err == nil {
			found, i = append(found, der), end-1
		}
	}
	return found
}

func encodeJKS(certificates [][]byte) []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	store := be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(len(certificates)))
	for i, der := range certificates {
		store = text(be.AppendUint32(store, trustedEntry), "ca"+strconv.Itoa(i))
		store = text(be.AppendUint64(store, 0), "X.509") // after the date
		store = append(be.AppendUint32(store, uint32(len(der))), der...)
	}
	var salted []byte
	for _, c := range storePassword {
		salted = be.AppendUint16(salted, uint16(c))
	}
	digest := sha1.Sum(append(append(salted, "Mighty Aphrodite"...), store...)) // as the format demands
	return append(store, digest[:]...)
}
