package relay

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// lot holds the silent directions of tunnels when there are many, in place of
// their goroutines, whose stacks would be most of the memory. Its descriptor and
// its one goroutine exist only while something is parked.
var lot struct {
	sync.Mutex
	epoll  *os.File
	fd     int
	serial int32
	byID   map[int32]parked
	byConn map[*net.TCPConn]int32
}

type parked struct {
	conn   *net.TCPConn
	resume func()
}

// park has resume called, on a new goroutine, when conn can be read or has been
// given to [Close]. If it returns false, the caller must wait itself.
func park(conn *net.TCPConn, resume func()) bool {
	raw, err := conn.SyscallConn()
	lot.Lock()
	defer lot.Unlock()
	if err != nil || lot.epoll == nil && !openLot() {
		return false
	}
	lot.serial++
	watch := &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: lot.serial}
	controlErr := raw.Control(func(fd uintptr) {
		if err = unix.EpollCtl(lot.fd, unix.EPOLL_CTL_MOD, int(fd), watch); errors.Is(err, unix.ENOENT) {
			err = unix.EpollCtl(lot.fd, unix.EPOLL_CTL_ADD, int(fd), watch)
		}
	})
	if controlErr != nil || err != nil {
		closeLotIfEmpty()
		return false
	}
	lot.byID[lot.serial] = parked{conn, resume}
	lot.byConn[conn] = lot.serial
	return true
}

// wake resumes conn, which has been closed, if it is parked: epoll drops a
// closed socket without an event.
func wake(conn *net.TCPConn) {
	lot.Lock()
	defer lot.Unlock()
	if id, ok := lot.byConn[conn]; ok {
		unpark(id)
	}
}

// The callers of the functions below hold the lock.

func unpark(id int32) {
	if p, ok := lot.byID[id]; ok {
		delete(lot.byID, id)
		delete(lot.byConn, p.conn)
		closeLotIfEmpty()
		go p.resume()
	}
}

func closeLotIfEmpty() {
	if len(lot.byID) == 0 {
		// Close waits for watchLot to return, which may be waiting for the lock.
		go lot.epoll.Close()
		lot.epoll = nil
		lot.byID, lot.byConn = nil, nil
	}
}

func openLot() bool {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(fd, true) // for the runtime's poller
	epoll := os.NewFile(uintptr(fd), "parked tunnels")
	raw, err := epoll.SyscallConn()
	if err != nil || epoll.SetDeadline(time.Time{}) != nil { // a deadline fails if the runtime's poller has refused the file
		epoll.Close()
		return false
	}
	lot.epoll = epoll
	lot.fd = fd
	lot.byID = map[int32]parked{}
	lot.byConn = map[*net.TCPConn]int32{}
	go watchLot(raw)
	return true
}

// watchLot resumes the parked connections that can be read. It takes the lock
// itself, and returns when closeLotIfEmpty closes epoll.
func watchLot(epoll syscall.RawConn) {
	events := make([]unix.EpollEvent, 128)
	_ = epoll.Read(func(fd uintptr) (done bool) {
		for {
			n, err := unix.EpollWait(int(fd), events, 0)
			if n <= 0 && err != unix.EINTR {
				return false
			}
			lot.Lock()
			for _, e := range events[:max(n, 0)] {
				unpark(e.Fd)
			}
			lot.Unlock()
		}
	})
}
