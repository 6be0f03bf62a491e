//go:build linux && real

package guest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/testenv/guest"
)

// usualPart is the conformance tests that run unless others are asked for: those
// whose outcome depends most on the kernel, as far as a few minutes allow.
var usualPart = []string{
	"TestAllowedNameThroughEveryDoor",
	"TestFilesAllowWrite",
	"TestFilesWithOlderLandlock",
	"TestWaysRoundConnectAreRefused",
}

func TestConformance(t *testing.T) {
	suite := guest.Suite{
		System:          guest.Linux61,
		MachinePrograms: true,
		Package:         conformancePackage,
		Run:             os.Getenv("GUEST_CONFORMANCE"),
		// These compile postern, and ask nothing of the kernel that others do not.
		Skip: "^(TestActionBuildsPostern|TestGoInstallGivesAStaticBinary)$",
	}
	if suite.Run != "" {
		suite.Test(t)
		return
	}
	suite.Run = "^(" + strings.Join(usualPart, "|") + ")$"
	ran := suite.Test(t)
	for _, name := range usualPart {
		if !slices.Contains(ran, name) {
			t.Errorf("%s did not run", name)
		}
	}
}
