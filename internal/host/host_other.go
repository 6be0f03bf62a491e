//go:build !linux

package host

func (*Facts) inspectKernel() {}

// IsGVisor reports whether the kernel is gVisor's.
func IsGVisor() bool { return false }

// LandlockABI returns 0: Landlock is part of Linux.
func LandlockABI() int { return 0 }
