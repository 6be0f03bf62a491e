package config

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/textfile"
)

// fileLayer reads the config file, if one is named.
func fileLayer(fs *pflag.FlagSet, env environment, base source, timeout time.Duration) (l layer, path string, err error) {
	named := value{text: env[configVariable], source: base.other(configVariable)}
	switch paths := flagTexts(fs, configFlag); {
	case len(paths) > 0:
		named.text = paths[0]
		named.source.name = "--" + configFlag
		if len(paths) > 1 {
			// Keeping only the last file would drop the denies of the others.
			return nil, "", named.errorf("given %d times; name one file", len(paths))
		}
	case named.text == "":
		return nil, "", nil
	}
	data, file, err := readFile(named, timeout)
	if err != nil {
		return nil, "", err
	}
	l, err = documentLayer(data, file)
	return l, file.name, err
}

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
	file := *named.source.other(path)
	file.dir = cmp.Or(dir, ".")
	if textfile.NamesStream(path) {
		// Standard input and <(...) have no directory of their own.
		file.dir = ""
	}
	return data, file, nil
}
