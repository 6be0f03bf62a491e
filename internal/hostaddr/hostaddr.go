// Package hostaddr lists this host's own addresses, for the address guard.
package hostaddr

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

// ttl is how long a new address, such as a VPN's, may go unlisted.
const ttl = time.Second

var cache struct {
	sync.Mutex
	addrs []netip.Addr
	until time.Time
}

// Own returns the addresses of all interfaces. The caller must not change them.
// If they cannot be listed it returns the last list, or none.
func Own() []netip.Addr {
	cache.Lock()
	defer cache.Unlock()
	if time.Now().Before(cache.until) {
		return cache.addrs
	}
	found, err := net.InterfaceAddrs()
	if err != nil {
		return cache.addrs
	}
	cache.addrs, cache.until = nil, time.Now().Add(ttl)
	for _, a := range found {
		if ipNet, ok := a.(*net.IPNet); ok {
			if addr, ok := netip.AddrFromSlice(ipNet.IP); ok {
				cache.addrs = append(cache.addrs, addr.Unmap())
			}
		}
	}
	return cache.addrs
}
