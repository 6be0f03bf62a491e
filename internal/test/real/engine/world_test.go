//go:build real && linux

package engine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/real/expect"
	"github.com/postern/postern/testenv"
)

// What testenv promises of its engines beyond a plain run.
func TestEnginesBuildAndBridge(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *testenv.Engine{"docker": testenv.NewDocker, "podman": testenv.NewPodman} {
		t.Run(name, func(t *testing.T) {
			e := start(t)
			o := testenv.NewOrigin(t).HTTP(nil)
			dir := testenv.TempDir(t)
			recipe := "FROM " + testenv.Image + "\nRUN wget -O /built http://" + o.IPv4.String() + "/\n"
			expect.NoError(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(recipe), 0o644))
			for _, args := range [][]string{{"build", "--tag=localhost/built", dir}, {"network", "create", "second"}} {
				if got := testenv.Run(t, e.Command(t, args...)); got.Status != 0 {
					t.Fatal(got)
				}
			}
			run := e.Command(t, "run", "--rm", "--network=second", "localhost/built", "sh", "-c", "cat /built; wget -qO- http://"+o.Name)
			expect.Result(t, testenv.Run(t, run), 0, expect.Hello(o)+expect.Hello(o))
		})
	}
}
