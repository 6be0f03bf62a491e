package service

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// readsOnce reports whether a second reading of path could wait for ever or
// find nothing. A descriptor counts whatever it leads to, since on macOS opening
// it again keeps the offset.
func readsOnce(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || path == os.DevNull {
		return false
	}
	return !info.Mode().IsRegular() || slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, filepath.Dir(path))
}

func errReadsOnce(path string) error {
	return fmt.Errorf("%q is a pipe or a stream, which can be read only once; to reload, name a regular file", path)
}

// Sources returns the config and the lists that the flags, the variables and
// the config name, and reads none that is a pipe.
func Sources(flags *pflag.FlagSet, getenv func(string) string) []string {
	resolve := func(dir string, names []string) (paths []string) {
		for _, name := range names {
			name = strings.Trim(name, " \t\r\"'")
			if rest, ok := strings.CutPrefix(name, "~/"); ok {
				name = filepath.Join(getenv("HOME"), rest)
			} else if !filepath.IsAbs(name) {
				name = filepath.Join(dir, name)
			}
			paths = append(paths, name)
		}
		return paths
	}
	configs, _ := flags.GetStringArray("config")
	if name := getenv("POSTERN_CONFIG"); len(configs) == 0 && name != "" {
		configs = []string{name}
	}
	lists, _ := flags.GetStringArray("allow-file")
	paths := resolve("", slices.Concat(configs, lists,
		strings.FieldsFunc(getenv("POSTERN_ALLOW_FILE"), func(r rune) bool { return r == ',' || r == '\n' }),
		listsIn(getenv("POSTERN_POLICY"))))
	for _, path := range resolve("", configs) {
		if !readsOnce(path) {
			data, _ := readBounded(path, maxDocument) // loading it reports the error
			paths = append(paths, resolve(filepath.Dir(path), listsIn(string(data)))...)
		}
	}
	return paths
}

// listsIn returns the allow_file of a config. It knows only strict YAML and
// JSON; the time limit of a reload and its count of rules cover the rest.
func listsIn(document string) (paths []string) {
	var settings struct {
		AllowFile yaml.Node `yaml:"allow_file"`
	}
	if yaml.Unmarshal([]byte(document), &settings) != nil || settings.AllowFile.IsZero() {
		return nil
	}
	var path string
	if settings.AllowFile.Decode(&path) == nil {
		return []string{path}
	}
	_ = settings.AllowFile.Decode(&paths) // loading it reports the error
	return paths
}
