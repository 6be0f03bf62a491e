package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxFileSize holds 100,000 long rules in UTF-16, and ends the reading of an
// endless device or pipe.
const maxFileSize = 16 << 20

// readFile returns the content of the file that named names, and that file as
// a source of further values.
func readFile(named value) ([]byte, source, error) {
	path, err := parsePath(named)
	if err != nil {
		return nil, source{}, err
	}
	data, err := readBounded(path)
	if err != nil {
		// A PathError would repeat the path unquoted.
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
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

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	return data, err
}
