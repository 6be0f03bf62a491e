// Package trust has a command's TLS clients trust one more authority, beside
// those that they trust already.
package trust

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// systemBundles are where distributions keep their authorities.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem",
}

// Variables that name a file of authorities.
var (
	// replacing ones name all that a client trusts. They are always set, to a copy of
	// the user's file or else the system's.
	replacing = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE",
		"CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
	// adding ones name authorities that a client trusts besides its built-in ones.
	adding = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
	// overriding ones win over those above, so they are changed if the user has set them.
	overriding = []string{"npm_config_cafile", "NPM_CONFIG_CAFILE", "NIX_SSL_CERT_FILE", "PERL_LWP_SSL_CA_FILE", "CONDA_SSL_VERIFY"}
)

// Setup is what the command needs.
type Setup struct {
	Env []string // NAME=value
	// Files holds new contents for the system's bundles, by real path.
	Files map[string]string
}

// Write puts the files for the authority ca, in DER, into dir. getenv reads the command's environment.
func Write(dir string, ca []byte, getenv func(string) string) (*Setup, error) {
	s := &Setup{Files: map[string]string{}}
	ours := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca})
	extended := func(file string) []byte {
		theirs, _ := os.ReadFile(file) // what cannot be read was not trusted either
		return append(append(bytes.TrimSpace(theirs), '\n'), ours...)
	}
	var system string // the first of the system's bundles
	for _, path := range systemBundles {
		if path, err := filepath.EvalSymlinks(path); err == nil {
			system = cmp.Or(system, path)
			s.Files[path] = string(extended(path))
		}
	}
	base := cmp.Or(getenv("SSL_CERT_FILE"), system)

	var err error
	save := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path, data, 0o644), os.Chmod(path, 0o644))
		return path
	}
	written := map[string]string{} // the extended copy of each original
	set := func(name, original string) {
		if written[original] == "" {
			written[original] = save(strconv.Itoa(len(written))+".pem", extended(original))
		}
		s.Env = append(s.Env, name+"="+written[original])
	}
	for _, name := range replacing {
		set(name, cmp.Or(getenv(name), base))
	}
	for _, name := range adding {
		set(name, getenv(name))
	}
	for _, name := range overriding {
		if info, err := os.Stat(getenv(name)); err == nil && info.Mode().IsRegular() {
			set(name, getenv(name))
		}
	}
	options := getenv("JAVA_TOOL_OPTIONS")
	store, storeErr := javaStore(extended(base), options, getenv("JAVA_HOME"))
	if storeErr != nil {
		return nil, fmt.Errorf("making Java's trust store: %w", storeErr)
	}
	s.Env = append(s.Env, "JAVA_TOOL_OPTIONS="+withJavaStore(options, save("java.p12", store)))
	return s, err
}
