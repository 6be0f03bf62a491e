//go:build !linux && !darwin

package control

import "net"

// Here the socket's mode is the only check.

func checkClient(*net.UnixListener, *net.UnixConn) error { return nil }

func checkPeer(*net.UnixConn) error { return nil }
