//go:build unix

package proxy

import (
	"math"
	"syscall"
)

// descriptorLimit returns how many descriptors the process may hold.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
