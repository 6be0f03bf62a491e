//go:build !linux

package proxy

import "net"

func readPooled(conn net.Conn) (*buffer, int, error) { return readHolding(conn) }

func (f *flow) splice() error { return nil }

func wasReset(*net.TCPConn) bool { return false }

func hasPending(*net.TCPListener) bool { return false }

func peekQueued(*net.TCPConn) []byte { return nil }

func park(*net.TCPConn, func()) bool { return false }

func closeSocket(conn *net.TCPConn) { conn.Close() }

const canPoll = false

func hasInput(*net.TCPConn) bool { return true }

func readConn(conn net.Conn, p []byte) (int, error) { return conn.Read(p) }

func writeConn(conn net.Conn, p []byte) (int, error) { return conn.Write(p) }
