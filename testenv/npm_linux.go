package testenv

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"testing/fstest"
)

// NPM serves a registry on ports 80 and 443 and returns its https URL. It holds
// one package, "greeting", which exports the string "hello from NAME".
func (o *Origin) NPM() string {
	o.t.Helper()
	var tarball bytes.Buffer
	zipper := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(zipper)
	must(o.t, errors.Join(archive.AddFS(fstest.MapFS{
		"package":              {Mode: fs.ModeDir | 0o755},
		"package/package.json": {Mode: 0o644, Data: []byte(`{"name": "greeting", "version": "1.0.0"}`)},
		"package/index.js":     {Mode: 0o644, Data: fmt.Appendf(nil, "module.exports = 'hello from %s'\n", o.Name)},
	}), archive.Close(), zipper.Close()))
	digest := sha512.Sum512(tarball.Bytes())

	const file = "/greeting/-/greeting-1.0.0.tgz"
	registry := "https://" + o.Name
	mux := http.NewServeMux()
	mux.HandleFunc("/greeting", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greeting", "version": "1.0.0", "dist": {"tarball": %q, "integrity": "sha512-%s"}}}}`,
			registry+file, base64.StdEncoding.EncodeToString(digest[:]))
	})
	mux.HandleFunc(file, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	o.HTTP(mux)
	return registry
}
