package backend

import (
	"net"
	"net/netip"
	"time"
)

// DialTimeout bounds [Wall.Dial] for a server whose backlog is full.
const DialTimeout = 5 * time.Second

// MaxBridgedPorts is the widest localhost rule that takes its ports from the
// command, since each gets a listener. A wider one takes only those left unused.
const MaxBridgedPorts = 128

// DialHost is [Wall.Dial] for a command that shares the host's loopback.
func DialHost(to netip.AddrPort) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", to.String(), DialTimeout)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
