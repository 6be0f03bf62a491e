//go:build real && linux

package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// eachEngine runs test with Docker, and with podman as root and as an ordinary user.
func eachEngine(t *testing.T, test func(*testing.T, *testenv.Engine)) {
	t.Run("docker", func(t *testing.T) { test(t, testenv.NewDocker(t)) })
	t.Run("podman", func(t *testing.T) { test(t, testenv.NewPodman(t)) })
	t.Run("rootless podman", func(t *testing.T) { test(t, testenv.NewRootlessPodman(t)) })
}

// eachContainer runs test with each engine, as both users in the container.
func eachContainer(t *testing.T, test func(*testing.T, container)) {
	eachEngine(t, func(t *testing.T, e *testenv.Engine) {
		for _, user := range []testenv.User{testenv.Root, testenv.Ordinary} {
			t.Run(user.String(), func(t *testing.T) { test(t, container{engine: e, user: user}) })
		}
	})
}

// A container describes how to start one. It has postern, and the machine's programs.
type container struct {
	engine *testenv.Engine
	user   testenv.User
	flags  []string
}

func (c container) with(flags ...string) container {
	c.flags = slices.Concat(c.flags, flags)
	return c
}

// run runs the command in a new container.
func (c container) run(t *testing.T, command ...string) testenv.Result {
	t.Helper()
	start := []string{
		"run", "--rm", fmt.Sprintf("--user=%d:%[1]d", c.user),
		"--volume=/usr:/usr:ro", "--volume=" + testenv.Postern(t) + ":/bin/postern:ro",
	}
	return testenv.Run(t, c.engine.Command(t, slices.Concat(start, c.flags, []string{testenv.Image}, command)...))
}

func hello(o *testenv.Origin) string { return "hello from " + o.Name + "\n" }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantResult(t *testing.T, got testenv.Result, status int, stdout string) {
	t.Helper()
	if got.Status != status || got.Stdout != stdout {
		t.Errorf("want exit status %d and stdout %q, got %v", status, stdout, got)
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
