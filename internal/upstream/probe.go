package upstream

import (
	"context"
	"net"
	"net/http"

	"github.com/postern/postern/internal/upstream/socks"
)

// probeTarget can never resolve (RFC 6761), so a probe goes no further than the proxy.
const probeTarget = "postern-probe.invalid:443"

// Probe checks that the proxy answers, and returns the authentication schemes
// that it offers: none if it asks for none. It sends no credentials. A SOCKS5
// proxy names one method only, as "password" or "GSSAPI".
func (p *Proxy) Probe(ctx context.Context, dial Dial) (schemes []string, err error) {
	conn, err := p.talk(ctx, dial, func(conn net.Conn) (err error) {
		if p.Scheme == SOCKS5 {
			schemes, err = p.socksMethods(conn)
			return err
		}
		resp, err := exchange(conn, requestHead(http.MethodConnect, probeTarget, probeTarget, ""), "")
		if err == nil && resp.StatusCode == http.StatusProxyAuthRequired {
			schemes = offeredSchemes(resp.Header)
			if len(schemes) == 0 {
				return p.refused(resp.Response, "it names no scheme")
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	conn.Close()
	return schemes, nil
}

func (p *Proxy) socksMethods(conn net.Conn) ([]string, error) {
	const gssapi = 1
	answer, err := ask(conn, []byte{socks.Version, 3, socks.NoAuth, socks.Password, gssapi})
	switch {
	case err != nil:
		return nil, err
	case answer[0] != socks.Version:
		return nil, p.failed("does not speak SOCKS5")
	case answer[1] == socks.NoAuth:
		return nil, nil
	case answer[1] == socks.Password:
		return []string{"password"}, nil
	case answer[1] == gssapi:
		return []string{"GSSAPI"}, nil
	}
	return nil, p.failed("takes none of the usual SOCKS5 methods")
}

// Ping checks that an HTTP proxy answers at all, with a request that it does
// not pass on.
func (p *Proxy) Ping(ctx context.Context, dial Dial) error {
	conn, err := p.talk(ctx, dial, func(conn net.Conn) error {
		_, err := exchange(conn, "OPTIONS * HTTP/1.1\r\nHost: "+p.Addr.String()+"\r\nMax-Forwards: 0\r\n", "")
		return err
	})
	if err == nil {
		conn.Close()
	}
	return err
}
