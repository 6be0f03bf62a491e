//go:build !linux

package backlog

import "net"

// Of returns the state of conn.
func Of(*net.TCPConn) State { return State{} }
