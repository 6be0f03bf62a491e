//go:build linux

// Package api tests the public packages from another module. make api compares their names.
package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestProgramForTheReleaseCompiles(t *testing.T) {
	const module = "github.com/postern/postern"
	root, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	goMod := strings.Replace(read(root+"/go.mod"), module, "outsider.test", 1)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.go": read("testdata/outsider.go"),
		"go.sum":  read(root + "/go.sum"),
		"go.mod":  goMod + "require " + module + " v0.0.0\nreplace " + module + " => " + root + "\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	build := exec.Command("go", "build", "-o", "outsider", ".")
	build.Dir = dir
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
