package config

import (
	"path/filepath"

	"github.com/postern/postern/internal/textfile"
)

// readFile returns the content of the file that named names, and that file as
// a source of further values.
func readFile(named value) ([]byte, source, error) {
	path, err := parsePath(named)
	if err != nil {
		return nil, source{}, err
	}
	data, err := textfile.Read(path, textfile.MaxPolicy)
	if err != nil {
		return nil, source{}, named.errorf("cannot read %q: %w", path, err)
	}
	file := source{name: path, dir: filepath.Dir(path), home: named.source.home}
	switch file.dir {
	case "/dev", "/dev/fd", "/proc/self/fd":
		// Standard input and <(...) have no directory of their own.
		file.dir = ""
	}
	return data, file, nil
}
