package control

import (
	"errors"
)

// Listen fails: a socket could not be made its owner's alone.
func (s *Server) Listen(string) error { return errors.New("not available on Windows") }

// Attach fails: Windows passes only the three standard streams on.
func (s *Server) Attach(int) (twoWay bool, err error) {
	return false, errors.New("not available on Windows")
}
