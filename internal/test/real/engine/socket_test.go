//go:build real && linux

package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/real/expect"
	"github.com/postern/postern/testenv"
)

// A container that the command starts is outside the sandbox. So the engine's
// socket is hidden, and a run that allows it says so everywhere.
func TestDockerSocketIsAWayOut(t *testing.T) {
	docker := testenv.NewDocker(t)
	postern := testenv.Postern(t)
	for _, mode := range []string{"netns", "slirp", "seccomp"} {
		t.Run(mode, func(t *testing.T) {
			if mode == "slirp" {
				testenv.Need(t, "slirp4netns")
			}
			unlisted := testenv.NewOrigin(t).HTTP(nil)
			fetch := docker.Command(t, "run", "--rm", testenv.Image, "wget", "-qO-", "http://"+unlisted.Name).Args
			run := func(flags ...string) testenv.Result {
				args := slices.Concat([]string{"run", "--mode", mode}, flags, []string{"--"}, fetch)
				return testenv.Run(t, testenv.Root.Command(t, postern, args...))
			}

			got := run()
			expect.Contains(t, got.Stderr, "docker: ", testenv.DockerSocket) // the client's own complaint
			if seen := unlisted.Seen(); got.Status == 0 || len(seen) > 0 || strings.Contains(got.Stderr, "way out") {
				t.Errorf("with the socket hidden, the origin saw %q: %v", seen, got)
			}

			log := filepath.Join(testenv.TempDir(t), "net.jsonl")
			got = run("--quiet", "--log", log, "--allow-socket", testenv.DockerSocket)
			expect.Result(t, got, 0, expect.Hello(unlisted))
			expect.Contains(t, got.Stderr, "postern: "+testenv.DockerSocket+" is a way out", "a container engine")

			text, err := os.ReadFile(log)
			expect.NoError(t, err)
			start, _, _ := strings.Cut(string(text), "\n")
			expect.Contains(t, start, `"event":"start"`, `"ways_out":[{"path":"`+testenv.DockerSocket+`"`)

			report := testenv.Run(t, testenv.Root.Command(t, postern, "report", log)).Stdout
			expect.Contains(t, report, "An allowed socket was a way out", testenv.DockerSocket)
			if strings.Contains(report, "Nothing was denied") {
				t.Errorf("the report reassures:\n%s", report)
			}
		})
	}
}
