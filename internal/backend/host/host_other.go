//go:build !linux

package host

func (*Facts) inspectKernel() {}

// IsGVisor reports whether the kernel is gVisor's.
func IsGVisor() bool { return false }

// LandlockABI returns 0: Landlock is part of Linux.
func LandlockABI() int { return 0 }

// Diagnose has one answer, whatever failed.
func (f Facts) Diagnose([]Failure) (cause string, remedies []string) {
	return "no enforcing mode exists on " + f.OS, []string{"to enforce: run postern in a Linux container or virtual machine"}
}
