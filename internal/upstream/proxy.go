// Package upstream knows the outer proxy: which destinations go through it, and
// how to speak to it. It opens no socket itself.
package upstream

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/postern/postern/allowlist"
)

// Scheme is the protocol of an outer proxy.
type Scheme string

// The schemes that postern speaks.
const (
	HTTP   Scheme = "http"
	HTTPS  Scheme = "https"
	SOCKS5 Scheme = "socks5"
)

// Proxy is one outer proxy.
type Proxy struct {
	Scheme Scheme
	Addr   allowlist.Dest

	user, password string
}

// String returns the URL without its credentials.
func (p *Proxy) String() string { return string(p.Scheme) + "://" + p.Addr.String() }

// parse reads a proxy's URL as curl would. No error quotes the text, since a
// password may be anywhere in a malformed one.
func parse(text string) (*Proxy, error) {
	scheme, rest, hasScheme := strings.Cut(text, "://")
	if !hasScheme || strings.ContainsAny(scheme, ":@") {
		scheme, rest = "http", text
	}
	p := &Proxy{}
	var port string
	switch strings.ToLower(scheme) {
	case "http":
		p.Scheme, port = HTTP, "80"
	case "https":
		p.Scheme, port = HTTPS, "443"
	case "socks5", "socks5h", "socks":
		p.Scheme, port = SOCKS5, "1080"
	default:
		return nil, fmt.Errorf("the scheme %q is not supported; use http, https or socks5", scheme)
	}

	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		var userErr, passwordErr error
		p.user, userErr = url.PathUnescape(user)
		p.password, passwordErr = url.PathUnescape(password)
		if cmp.Or(userErr, passwordErr) != nil {
			return nil, errors.New("the credentials hold a bare %; percent-encode it as %25")
		}
		rest = rest[at+1:]
	}

	hostport, path, _ := strings.Cut(rest, "/")
	if path != "" {
		return nil, errors.New("a proxy's address has no path")
	}
	if _, _, err := net.SplitHostPort(hostport); err != nil {
		hostport += ":" + port
	}
	addr, err := allowlist.ParseDest(hostport)
	if err != nil {
		return nil, errors.New("expected [SCHEME://][USER:PASSWORD@]HOST[:PORT], with a valid host and a port up to 65535")
	}
	p.Addr = addr
	return p, nil
}

// Authorization returns the Proxy-Authorization header, or "" for none.
func (p *Proxy) Authorization() string {
	if p.user == "" && p.password == "" {
		return ""
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(p.user+":"+p.password))
}

// redact takes the credentials out of text that the proxy sent.
func (p *Proxy) redact(text string) string {
	for _, secret := range []string{strings.TrimPrefix(p.Authorization(), "Basic "), p.password, url.QueryEscape(p.password)} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}
