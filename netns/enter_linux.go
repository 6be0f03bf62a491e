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
// do makes belong for good. It needs CAP_SYS_ADMIN.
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
		// The thread stays locked, so the runtime ends it with this goroutine. It never
		// has to switch back, which can fail without root.
		err := netns.Set(netns.NsHandle(ns.Fd()))
		runtime.KeepAlive(ns)
		if err != nil {
			result <- fmt.Errorf("entering the network namespace: %w", err)
			return
		}
		result <- do()
	}()
	return <-result
}
