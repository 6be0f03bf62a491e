// Package program finds executables.
package program

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// defaultPath is searched when there is no PATH, as by execvp.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Find looks a command up as a shell would: along the PATH in environ, with dir
// as the working directory. A name with a slash is returned as it is. The error
// is exec.ErrNotFound, or fs.ErrPermission if the only match is not executable.
func Find(name, dir string, environ []string) (string, error) {
	if runtime.GOOS == "windows" {
		file, err := exec.LookPath(name)
		if err != nil {
			return "", exec.ErrNotFound
		}
		return file, nil
	}
	if strings.Contains(name, "/") {
		return name, nil
	}
	path := defaultPath
	for _, kv := range environ {
		if value, ok := strings.CutPrefix(kv, "PATH="); ok {
			path = value
		}
	}
	failure := exec.ErrNotFound
	for entry := range strings.SplitSeq(path, ":") {
		file := filepath.Join(entry, name)
		seenFromHere := file
		if !filepath.IsAbs(file) {
			file = "./" + file
			seenFromHere = filepath.Join(dir, ".") + "/" + file
		}
		if info, err := os.Stat(seenFromHere); err != nil || info.IsDir() {
			continue
		}
		if _, err := exec.LookPath(seenFromHere); err == nil {
			return file, nil
		}
		failure = fs.ErrPermission
	}
	return "", failure
}

// ErrMissing is wrapped by the error for a helper that is not installed.
var ErrMissing = errors.New("is not installed")

// FindHelper looks for a program that postern itself runs: in the absolute
// entries of path, and then where an ordinary user's PATH does not look.
func FindHelper(name, path string) (string, error) {
	for dir := range strings.SplitSeq(path+":/usr/local/sbin:/usr/sbin:/sbin:"+defaultPath, ":") {
		if filepath.IsAbs(dir) {
			if file, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return file, nil
			}
		}
	}
	return "", fmt.Errorf("%s %w", name, ErrMissing)
}

// Exec calls start, and again with a shell if the file is a script without
// "#!", as execvp does.
func Exec(path string, args []string, start func(path string, args []string) error) error {
	err := start(path, args)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		return start("/bin/sh", append([]string{"sh", path}, args[1:]...))
	}
	return err
}

// isText is false for a program of another system, which a shell would misread.
func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return true // relative to another directory; the shell will tell
	}
	defer f.Close()
	head := make([]byte, 128)
	n, _ := f.Read(head)
	return !slices.Contains(head[:n], 0)
}
