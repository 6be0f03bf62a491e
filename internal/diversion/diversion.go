// Package diversion is what the supervisor of mode seccomp tells the proxy.
package diversion

import "net/netip"

// Intent is where the command meant a diverted connection to go.
type Intent struct {
	To    netip.AddrPort
	Names []string // that the host's /etc/hosts gives to the address
	Door  bool     // to the address in its proxy variables
}
