// Package allowlist decides which destinations may be reached: rules go in and
// a decision comes out. It performs no lookup and opens no socket, so checking
// what a name resolved to is a second call, [List.DecideResolved].
package allowlist

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Limits of a DNS name, from RFC 1035.
const (
	maxName  = 253
	maxLabel = 63
)

// Dest is a normalised destination: a name or an address, and a port.
// Equal destinations compare equal with ==. The zero Dest is never allowed.
type Dest struct {
	name string
	addr netip.Addr
	port uint16
}

// ParseDest normalises "host:port", with an IPv6 address in brackets.
func ParseDest(hostport string) (Dest, error) {
	host, digits, err := net.SplitHostPort(hostport)
	if err != nil {
		return Dest{}, errors.New("not of the form host:port")
	}
	if strings.HasPrefix(hostport, "[") && !strings.Contains(host, ":") {
		return Dest{}, errors.New("brackets are for IPv6 addresses")
	}
	port, err := parsePort(digits)
	if err != nil {
		return Dest{}, err
	}
	return NewDest(host, port)
}

// NewDest normalises a name or an address without brackets. Port 0 stands for
// a lookup, which [List.Decide] allows if any port of the name is allowed.
func NewDest(host string, port uint16) (Dest, error) {
	name, addr, err := normalise(host)
	if err != nil {
		return Dest{}, err
	}
	return Dest{name: name, addr: addr, port: port}, nil
}

// Host returns the name, or the address without brackets.
func (d Dest) Host() string {
	if d.addr.IsValid() {
		return d.addr.String()
	}
	return d.name
}

// Addr returns the address, which is not valid if the destination is a name.
func (d Dest) Addr() netip.Addr { return d.addr }

// Port returns the port, or 0 for a lookup.
func (d Dest) Port() uint16 { return d.port }

// Loopback reports whether the destination is this host by its spelling alone:
// a loopback address, localhost or a name below localhost.
func (d Dest) Loopback() bool { return d.addr.IsLoopback() || isLocalhost(d.name) }

// String returns "host:port", or the host alone for a lookup.
func (d Dest) String() string {
	if d.port == 0 {
		return d.Host()
	}
	return net.JoinHostPort(d.Host(), strconv.Itoa(int(d.port)))
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// lookupProfile is idna.Lookup less the checks that refuse real names, such as
// a_b.example and r3---sn-x.example. checkName applies the ones that matter.
var lookupProfile = sync.OnceValue(func() *idna.Profile {
	return idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())
})

// normalise is the one spelling function for rules and requests. It returns a
// name or an address, never both.
func normalise(host string) (string, netip.Addr, error) {
	if strings.Contains(host, ":") {
		addr, err := netip.ParseAddr(host)
		if err != nil {
			return "", netip.Addr{}, errors.New("not a valid IPv6 address")
		}
		if addr.Zone() != "" {
			return "", netip.Addr{}, errors.New("an address cannot have a zone")
		}
		return "", unwrap(addr), nil
	}
	if !isASCII(host) {
		if len(host) > utf8.UTFMax*maxName || !utf8.ValidString(host) {
			return "", netip.Addr{}, errors.New("not a valid international name")
		}
		ascii, err := lookupProfile().ToASCII(host)
		if err != nil {
			return "", netip.Addr{}, errors.New("not a valid international name")
		}
		host = ascii
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	if err := checkName(name); err != nil {
		return "", netip.Addr{}, err
	}
	// This follows the mapping, which turns full-width digits into a literal.
	if isNumber(name[strings.LastIndexByte(name, '.')+1:]) {
		addr, err := netip.ParseAddr(name)
		if err != nil {
			return "", netip.Addr{}, errors.New("an IPv4 address is four decimal numbers up to 255, without leading zeros")
		}
		return "", addr, nil
	}
	return name, netip.Addr{}, nil
}

// unwrap returns the IPv4 address inside a mapped or NAT64 address.
func unwrap(addr netip.Addr) netip.Addr {
	b := addr.As16()
	if [12]byte(b[:12]) == [12]byte{0, 0x64, 0xff, 0x9b} {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr.Unmap()
}

func checkName(name string) error {
	if name == "" {
		return errors.New("the host is empty")
	}
	if len(name) > maxName {
		return fmt.Errorf("a name has at most %d characters", maxName)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" {
			return errors.New("a name cannot have an empty label")
		}
		if len(label) > maxLabel {
			return fmt.Errorf("a label has at most %d characters", maxLabel)
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return fmt.Errorf("a name cannot contain %+q", c)
			}
		}
	}
	return nil
}

// isNumber reports whether inet_aton would read label as a number.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func parsePort(digits string) (uint16, error) {
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("a port is a number from 1 to 65535")
	}
	return uint16(port), nil
}
