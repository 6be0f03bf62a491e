//go:build linux

package conformance

import (
	"testing"

	"github.com/postern/postern/internal/linux/landlock"
)

// limitsWrites is false where docs/files.md says that the kernel is too old for the mode.
func (s setup) limitsWrites(t *testing.T) bool {
	t.Helper()
	abi, err := landlock.ABI()
	must(t, err)
	return s.hasNamespace() || abi >= landlock.ABITruncate
}

// needWriteLimits ends a test that the kernel is too old for, once postern has
// refused to start and said why.
func (s setup) needWriteLimits(t *testing.T) {
	t.Helper()
	if !s.limitsWrites(t) {
		wantFailure(t, s.run(t, []string{"--allow-write", "."}, "echo", "ran"), "Linux 6.2")
		t.Skip("before Linux 6.2, mode seccomp refuses to limit writes")
	}
}
