package upstream

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/postern/postern/allowlist"
)

// bypass is one entry of NO_PROXY: every host, a domain or a range.
type bypass struct {
	all    bool
	domain string
	prefix netip.Prefix
	port   uint16 // 0 for any
}

// parseBypass skips entries that it cannot read. The variable is shared with
// other tools and their dialects, and a skipped entry only keeps the outer proxy.
func parseBypass(list string) []bypass {
	var entries []bypass
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		if b, ok := parseEntry(text); ok {
			entries = append(entries, b)
		}
	}
	return entries
}

func parseEntry(text string) (b bypass, ok bool) {
	if host, digits, err := net.SplitHostPort(text); err == nil {
		port, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || port == 0 {
			return b, false
		}
		text = host
		b.port = uint16(port)
	}
	if text == "*" {
		b.all = true
		return b, true
	}
	text = strings.NewReplacer("[", "", "]", "").Replace(text)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		b.prefix = prefix
		return b, true
	}
	d, err := allowlist.NewDest(strings.TrimPrefix(strings.TrimPrefix(text, "*"), "."), 0)
	if err != nil {
		return b, false
	}
	if addr := d.Addr(); addr.IsValid() {
		b.prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else {
		b.domain = d.Host()
	}
	return b, true
}

func (b bypass) matches(d allowlist.Dest) bool {
	switch {
	case b.port != 0 && b.port != d.Port():
		return false
	case b.all:
		return true
	case d.Addr().IsValid():
		return b.prefix.Contains(d.Addr())
	}
	return b.domain != "" && (d.Host() == b.domain || strings.HasSuffix(d.Host(), "."+b.domain))
}
