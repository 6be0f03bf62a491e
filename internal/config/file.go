package config

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/postern/postern/internal/textfile"
)

// readFile returns the content of the file that named names, and that file as
// a source of further values.
func readFile(named value, timeout time.Duration) ([]byte, source, error) {
	path, err := parsePath(named)
	if err != nil {
		return nil, source{}, err
	}
	data, err := textfile.ReadWithin(path, textfile.MaxPolicy, timeout)
	if err != nil {
		return nil, source{}, named.errorf("cannot read %q: %w", path, err)
	}
	dir, _ := filepath.Split(path) // unlike Dir, it leaves a ".." that follows a link alone
	file := source{name: path, dir: cmp.Or(dir, "."), home: named.source.home}
	switch filepath.Dir(path) {
	case "/dev", "/dev/fd", "/proc/self/fd":
		// Standard input and <(...) have no directory of their own.
		file.dir = ""
	}
	return data, file, nil
}
