package config

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/internal/textfile"
)

func TestOneStalledLookEndsAllOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &prober{timeout: time.Minute}
		v := value{source: &source{name: "c.yaml", prober: p}, line: 3}
		release := make(chan struct{})
		defer close(release)
		start := time.Now()
		for _, path := range []string{"/down/a", "/down/b"} {
			_, err := probe(v, path, func(string) (bool, error) {
				<-release
				return true, nil
			})
			if !errors.Is(err, textfile.ErrStalled) {
				t.Errorf("%s: got %v", path, err)
			}
		}
		if waited := time.Since(start); waited != time.Minute || !strings.HasPrefix(p.stalled.Error(), `c.yaml:3: cannot look at "/down/a"`) {
			t.Errorf("after %v: %v", waited, p.stalled)
		}
	})
}
