package child

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/firewall"
)

func TestKernelThatCannotUntrackGetsTheOtherRules(t *testing.T) {
	var installed []firewall.Capture
	err := setUntracked(firewall.Capture{Report: true}, func(c firewall.Capture) error {
		if c.Untracked {
			return unix.ENOENT
		}
		installed = append(installed, c)
		return nil
	})
	if err != nil || len(installed) != 1 || !installed[0].Report {
		t.Errorf("installed %+v, %v", installed, err)
	}
}
