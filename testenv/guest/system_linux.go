package guest

import (
	"os"
	"slices"
	"strings"
)

// A System is a kernel of Debian's for one architecture.
type System struct {
	// Linux is how the kernel's release starts.
	Linux string
	// Arch is the architecture, which Go and Debian call alike.
	Arch string

	kernelPackage string
}

// The systems that Debian 12 offers.
var (
	Linux61      = System{"6.1", "amd64", "linux-image-amd64"}
	Linux61ARM64 = System{"6.1", "arm64", "linux-image-arm64"}
	Linux612     = System{"6.12", "amd64", "linux-image-6.12-amd64"}
)

func (s System) String() string { return s.Linux + "-" + s.Arch }

// An emulator is how QEMU plays one architecture.
type emulator struct {
	program, debianPackage string
	machine, cpu, console  string
}

var emulators = map[string]emulator{
	"amd64": {"qemu-system-x86_64", "qemu-system-x86", "pc", "qemu64", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "qemu-system-arm", "virt", "cortex-a57", "ttyAMA0"},
}

// mark is on the command line of every guest's kernel.
const mark = "testenv.guest"

// Inside reports whether this process runs in a guest, and so may change the kernel.
func Inside() bool {
	line, _ := os.ReadFile("/proc/cmdline")
	return slices.Contains(strings.Fields(string(line)), mark)
}
