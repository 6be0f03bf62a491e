package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
)

// overload is a refusal for want of room, whatever the destination.
type overload string

func (e overload) Error() string { return string(e) }

const (
	errNoDescriptor overload = "out of file descriptors, so connections are refused; to allow more: ulimit -n"
	errCrowded      overload = "too many large headers or TLS hellos are unfinished, so further ones are refused"
)

// capacity is what all clients share.
type capacity struct {
	clients  int // served at once
	refusing int // further ones that are told why not; the rest are reset
	full     overload

	openings atomic.Int64 // bytes left for large unfinished openings
}

// newCapacity leaves room for two descriptors a client.
func newCapacity(descriptors int) *capacity {
	reserved := min(reservedDescriptors, descriptors/2)
	c := &capacity{clients: min(maxClients, (descriptors-reserved)/2), refusing: reserved / refusingShare}
	c.full = overload(fmt.Sprintf("%d connections are open, which is the limit, so further ones are refused", c.clients))
	if c.clients < maxClients {
		c.full += "; to allow more: ulimit -n"
	}
	c.openings.Store(maxUnfinished)
	return c
}

// overloaded reports a connection that ends before its destination is known.
func (s *Server) overloaded(err overload) {
	s.report(Close{Error: string(err), Notable: true})
}

// reserve takes room for an opening while its rest is awaited. The caller gives
// it back, unless there is an error.
func (s *Server) reserve(size int) error {
	if s.capacity.openings.Add(-int64(size)) < 0 {
		s.giveBack(size)
		s.overloaded(errCrowded)
		return errCrowded
	}
	return nil
}

func (s *Server) giveBack(size int) { s.capacity.openings.Add(int64(size)) }

// readHeader is Read for net/http while that reads a header. It keeps all of one
// in memory, so a large one counts against the room for unfinished openings.
func (c *client) readHeader(p []byte) (int, error) {
	if c.crowdedOut {
		return 0, errCrowded // or the reader would take the error for a line's end, and go on
	}
	if held := c.headerSize; held > smallOpening {
		if err := c.server.reserve(held); err != nil {
			c.crowdedOut = true
			return 0, err
		}
		defer c.server.giveBack(held)
	}
	n, err := c.Read(p)
	// Looking for a header's end costs time, so the count runs on across small
	// requests, and is set back only once it has passed smallOpening.
	c.headerSize += n
	if c.headerSize > smallOpening {
		c.headerSize += fieldCost * bytes.Count(p[:n], []byte("\n"))
		if bytes.Contains(p[:n], []byte("\n\r\n")) || bytes.Contains(p[:n], []byte("\n\n")) {
			c.headerSize = 0
		}
	}
	return n, err
}

func isOverload(err error) bool {
	_, ok := errors.AsType[overload](err)
	return ok
}
