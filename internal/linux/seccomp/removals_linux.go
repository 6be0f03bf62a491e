package seccomp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Removal is a system call that can take a name out of a directory.
type Removal struct {
	Number uint32
	Paths  []int // the arguments that are paths
	// At is set if the argument before each path is the directory that it starts from.
	At bool
}

// Removals returns those of the native ABI. Newer ABIs lack the older calls, and so
// x/sys has no names for them that compile everywhere.
func Removals() []Removal {
	calls := []Removal{
		{Number: unix.SYS_UNLINKAT, Paths: []int{1}, At: true},
		{Number: unix.SYS_RENAMEAT2, Paths: []int{1, 3}, At: true},
	}
	unlink := func(number uint32) Removal { return Removal{Number: number, Paths: []int{0}} }
	rename := func(number uint32) Removal { return Removal{Number: number, Paths: []int{0, 1}} }
	renameat := func(number uint32) Removal { return Removal{Number: number, Paths: []int{1, 3}, At: true} }
	switch runtime.GOARCH {
	case "amd64":
		return append(calls, unlink(87), rename(82), renameat(264))
	case "arm":
		return append(calls, unlink(10), rename(38), renameat(329))
	case "arm64":
		return append(calls, renameat(38))
	}
	return calls
}
