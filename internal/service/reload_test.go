//go:build unix

package service

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/config"
)

// reloadable is a service whose config file a test rewrites.
type reloadable struct {
	*Service
	path     string
	onReload func() // called before the config is read
}

func newReloadable(t *testing.T) *reloadable {
	r := &reloadable{path: filepath.Join(t.TempDir(), "config.yaml"), onReload: func() {}}
	r.write(t, "allow: a.test")
	environ := []string{"POSTERN_CONFIG=" + r.path, "POSTERN_LISTEN=127.0.0.1:0", "POSTERN_SETUP_TIMEOUT=1s"}
	s, err := Start(Options{
		Load: func() (*config.Config, error) {
			r.onReload()
			return config.Load(pflag.NewFlagSet("", pflag.ContinueOnError), environ)
		},
		BeforeListen: func() {},
		Env:          []string{},
		Messages:     io.Discard,
	}, 1)
	if err != nil {
		t.Fatal(err)
	}
	r.Service = s
	return r
}

func (r *reloadable) write(t *testing.T, text string) {
	if err := os.WriteFile(r.path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (r *reloadable) wantRule(t *testing.T, want string) {
	t.Helper()
	if got := r.current.Load().Allow; len(got) != 1 || got[0].String() != want {
		t.Errorf("the rules are %v, want %s", got, want)
	}
}

func TestReloadsTakeTurns(t *testing.T) {
	r := newReloadable(t)
	defer r.Stop(context.Background())
	var loading atomic.Int32
	r.onReload = func() {
		if loading.Add(1) > 1 {
			t.Error("two loads overlap")
		}
		time.Sleep(20 * time.Millisecond)
		loading.Add(-1)
	}
	var all sync.WaitGroup
	for range 4 {
		all.Go(r.Reload)
	}
	all.Wait()
	if got := r.metrics.reloads.Load(); got != 4 {
		t.Errorf("%d of 4 reloads were applied", got)
	}
}

func TestSlowParsingIsNoStalledFile(t *testing.T) {
	r := newReloadable(t)
	defer r.Stop(context.Background())
	r.write(t, "allow: b.test")
	r.onReload = func() { time.Sleep(time.Hour) }
	synctest.Test(t, func(*testing.T) { r.Reload() })
	r.wantRule(t, "b.test")
}

func TestStalledFileFailsOnlyItsOwnReload(t *testing.T) {
	r := newReloadable(t)
	defer r.Stop(context.Background())
	if err := syscall.Mkfifo(filepath.Join(filepath.Dir(r.path), "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	r.write(t, "allow: b.test\nallow_file: pipe")
	r.Reload()
	r.wantRule(t, "a.test")
	r.write(t, "allow: c.test")
	r.Reload()
	r.wantRule(t, "c.test")
}

func TestStopDoesNotWaitForAReload(t *testing.T) {
	r := newReloadable(t)
	r.write(t, "allow: b.test")
	r.onReload = func() { r.Stop(context.Background()) }
	r.Reload()
	r.wantRule(t, "a.test")
}
