//go:build unix

package main

import (
	"os"
	"os/signal"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// inheritedFiles returns the descriptors from 3 up that postern was started
// with, such as make's job server, each in its place.
func inheritedFiles() (files []*os.File) {
	dir := "/dev/fd"
	if runtime.GOOS == "linux" {
		dir = "/proc/self/fd"
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		fd, err := strconv.Atoi(e.Name())
		if err != nil || fd < 3 {
			continue
		}
		// Those that postern opened itself close on exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.CloseOnExec(fd) // a helper program must not get it
			files = append(files, make([]*os.File, max(0, fd-2-len(files)))...)
			files[fd-3] = os.NewFile(uintptr(fd), "inherited descriptor")
		}
	}
	return files
}

// releaseFiles lets go of what is the command's now, so that a pipe ends when
// the command closes it. stderr stays, for messages.
func releaseFiles(inherited []*os.File) {
	for _, f := range inherited {
		f.Close()
	}
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup2(null, 0)
		_ = unix.Dup2(null, 1)
		unix.Close(null)
	}
}

// surviveClosedPipes keeps a message to a stderr that nobody reads from ending
// the proxy. Catching the signal, unlike ignoring it, is not inherited.
func surviveClosedPipes() { signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) }
