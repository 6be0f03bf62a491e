package proxy

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/relay"
)

// standby is a descriptor held back. When no other is left it is lent, to accept
// and reset a client that would otherwise wait in the queue until one is free.
type standby struct {
	mu   sync.Mutex
	file *os.File
	owed bool // file is to be opened as soon as a descriptor is free
}

func lacksDescriptor(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// keep takes the descriptor, now or when one is to be had.
func (s *standby) keep() {
	s.mu.Lock()
	s.owed = s.file == nil
	s.mu.Unlock()
	s.reclaim()
}

// reclaim reports false if the descriptor is owed and none is free.
func (s *standby) reclaim() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owed {
		var err error
		s.file, err = os.Open(os.DevNull)
		s.owed = lacksDescriptor(err)
	}
	return !s.owed
}

// lend reports whether it has freed a descriptor.
func (s *standby) lend() bool {
	s.reclaim()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return false
	}
	s.file.Close()
	s.file = nil
	s.owed = true
	return true
}

func (s *standby) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		s.file.Close()
	}
	s.file = nil
	s.owed = false
}

// shed resets a new connection, accepted or dialled, if it has the last
// descriptor: the standby needs that one back. It reports whether it did.
func (s *Server) shed(conn net.Conn) bool {
	if s.standby.reclaim() {
		return false
	}
	relay.Reset(conn)
	s.standby.reclaim()
	s.overloaded(errNoDescriptor)
	return true
}
