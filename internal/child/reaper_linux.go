package child

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// forking keeps the command from starting once the end has begun.
var forking sync.Mutex

// exit ends this process and all below it.
func exit(status int) {
	forking.Lock()
	endDescendants()
	unix.Exit(status)
}

// endDescendants kills and reaps whatever the command has left running.
func endDescendants() {
	if os.Getpid() == 1 {
		return // the kernel does it when a PID namespace's first process exits
	}
	// As the subreaper, this process inherits the children of each that it kills.
	for flags := unix.WNOHANG; ; {
		pid, err := unix.Wait4(-1, nil, flags|unix.WALL, nil)
		if err != nil && err != unix.EINTR {
			return
		}
		if flags = unix.WNOHANG; pid != 0 {
			continue
		}
		if !killChildren() {
			return
		}
		flags = 0
	}
}

// killChildren reports whether it killed any.
func killChildren() (killed bool) {
	self := []byte(strconv.Itoa(os.Getpid()))
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		// After the name, which may hold anything: the state, then the parent.
		if f := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(f) > 1 && bytes.Equal(f[1], self) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			killed = unix.Kill(pid, unix.SIGKILL) == nil || killed
		}
	}
	return killed
}
