//go:build !linux

package relay

import "net"

func readPooled(conn net.Conn) (*buffer, int, error) { return readHolding(conn) }

func (f *flow) splice() error { return nil }

func wasReset(*net.TCPConn) bool { return false }

func HasPending(*net.TCPListener) bool { return false }

func PeekQueued(*net.TCPConn) []byte { return nil }

func park(*net.TCPConn, func()) bool { return false }

func wake(*net.TCPConn) {}

const CanPoll = false

func HasInput(*net.TCPConn) bool { return true }

func Read(conn net.Conn, p []byte) (int, error) { return conn.Read(p) }

func Write(conn net.Conn, p []byte) (int, error) { return conn.Write(p) }
