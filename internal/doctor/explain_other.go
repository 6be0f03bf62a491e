//go:build !linux

package doctor

import (
	"github.com/postern/postern/internal/host"
	"github.com/postern/postern/sandbox"
)

func explain(facts host.Facts, _ sandbox.Attempt) (cause string, fixes []string) {
	return "no enforcing mode exists on " + facts.OS, []string{"to enforce: run postern in a Linux container or virtual machine"}
}

func onlyCaptureFailed(sandbox.Attempt) bool { return false }
