//go:build linux && real

package guest

import (
	"testing"

	"github.com/postern/postern/testenv/guest"
)

// The packages that run in the guests.
const (
	insidePackage      = "internal/test/real/guest/inside"
	conformancePackage = "internal/test/conformance"
)

// Each row is one boot. Tests that need an untouched kernel, or that change it for
// good, have boots of their own.
func TestKernels(t *testing.T) {
	const everyday = "^Test(Enforces|AppArmor|UserNamespaces|Yama)"
	for _, boot := range []struct {
		name  string
		suite guest.Suite
	}{
		{"6.1", guest.Suite{System: guest.Linux61, Run: everyday}},
		{"6.1 modules", guest.Suite{System: guest.Linux61, Run: "^TestModules"}},
		{"6.1 hardened", guest.Suite{System: guest.Linux61, Run: "^TestForGood"}},
		{"6.1 without Landlock", guest.Suite{System: guest.Linux61, Run: "^TestWithoutLandlock", KernelArgs: []string{"lsm=yama,apparmor"}}},
		{"6.1 arm64", guest.Suite{System: guest.Linux61ARM64, Run: "^TestEnforces"}},
		{"6.12", guest.Suite{System: guest.Linux612, Run: everyday}},
	} {
		boot.suite.Package = insidePackage
		boot.suite.Tags = "guest"
		t.Run(boot.name, func(t *testing.T) { boot.suite.Test(t) })
	}
}
