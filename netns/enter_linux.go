package netns

import (
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Current opens the network namespace of the calling thread.
func Current() (*os.File, error) {
	handle, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return nil, fmt.Errorf("opening the network namespace: %w", err)
	}
	return os.NewFile(uintptr(handle), "network namespace"), nil
}

// Enter calls do on a thread in the network namespace ns, to which the sockets that
// do makes belong for good. It needs CAP_SYS_ADMIN, over the caller's namespace too.
func Enter(ns *os.File, do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread must not move, since /proc/self shows its namespace. This
			// goroutine keeps it occupied, so the second call runs on another thread.
			defer runtime.UnlockOSThread()
			result <- Enter(ns, do)
			return
		}
		result <- visit(ns, do)
	}()
	return <-result
}

// visit unlocks the thread once that is back in its own namespace. A thread that stayed
// locked would end, and so kill the children that it started with a parent-death signal.
func visit(ns *os.File, do func() error) error {
	home, err := Current()
	if err == nil {
		defer home.Close()
		// The way back is tried first, since it can be closed where the way in is open.
		err = moveThread(home)
	}
	if err == nil {
		err = moveThread(ns)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("entering the network namespace: %w", err)
	}
	err = do()
	if moveThread(home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func moveThread(to *os.File) error {
	defer runtime.KeepAlive(to)
	return netns.Set(netns.NsHandle(to.Fd()))
}
