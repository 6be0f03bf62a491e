//go:build real && linux

package engine

import (
	"fmt"
	"slices"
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
