package doctor

import (
	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/host"
	"github.com/postern/postern/sandbox"
)

func explain(facts host.Facts, a sandbox.Attempt) (cause string, fixes []string) {
	return facts.Diagnose([]host.Failure{{Step: child.Step(a.Step), Err: a.Err}})
}

// onlyCaptureFailed reports whether the mode may yet work without capture.
func onlyCaptureFailed(a sandbox.Attempt) bool { return child.Step(a.Step) == child.StepNFTables }
