package open

import (
	"syscall"
)

// lostStatus stands for the status of a command that could not be waited for.
var lostStatus = syscall.WaitStatus{ExitCode: 125}

// fromTerminal is true since the console sends Ctrl-C to all its processes.
func fromTerminal(syscall.Signal) bool { return true }
