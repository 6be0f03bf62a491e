package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/allowlist"
)

// maxAnswer bounds the header of a proxy's answer.
const maxAnswer = 128 << 10

// Dial opens a TCP connection to the proxy.
type Dial func(context.Context) (net.Conn, error)

// Open returns a connection on which the proxy takes requests.
func (p *Proxy) Open(ctx context.Context, dial Dial) (net.Conn, error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, p.Failure(err)
	}
	if p.Scheme != HTTPS {
		return conn, nil
	}
	secure := tls.Client(conn, &tls.Config{ServerName: p.Addr.Host(), MinVersion: tls.VersionTLS12})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, p.Failure(err)
	}
	return secure, nil
}

// Tunnel returns a connection to d through the proxy, and any bytes of d's that
// arrived with the proxy's answer. via is the request's Via header.
func (p *Proxy) Tunnel(ctx context.Context, dial Dial, d allowlist.Dest, via string) (conn net.Conn, early []byte, err error) {
	conn, err = p.talk(ctx, dial, func(conn net.Conn) (err error) {
		if p.Scheme == SOCKS5 {
			return p.socksConnect(conn, d)
		}
		early, err = p.connect(conn, d, via)
		return err
	})
	return conn, early, err
}

// Ping checks that an HTTP proxy answers at all, with a request that it does
// not pass on.
func (p *Proxy) Ping(ctx context.Context, dial Dial) error {
	conn, err := p.talk(ctx, dial, func(conn net.Conn) error {
		_, _, err := exchange(conn, "OPTIONS * HTTP/1.1\r\nHost: "+p.Addr.String()+"\r\nMax-Forwards: 0\r\n\r\n")
		return err
	})
	if err == nil {
		conn.Close()
	}
	return err
}

// talk opens a connection and runs a handshake on it until ctx ends.
func (p *Proxy) talk(ctx context.Context, dial Dial, handshake func(net.Conn) error) (net.Conn, error) {
	conn, err := p.Open(ctx, dial)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	err = handshake(conn)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, p.Failure(err)
	}
	return conn, nil
}

func (p *Proxy) connect(conn net.Conn, d allowlist.Dest, via string) ([]byte, error) {
	request := "CONNECT " + d.String() + " HTTP/1.1\r\nHost: " + d.String() + "\r\nUser-Agent: postern\r\nVia: " + via + "\r\n"
	if auth := p.Authorization(); auth != "" {
		request += "Proxy-Authorization: " + auth + "\r\n"
	}
	resp, rest, err := exchange(conn, request+"\r\n")
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, p.refused(resp)
	}
	return rest.Peek(rest.Buffered())
}

// exchange sends a request and reads the header of its final answer.
func exchange(conn net.Conn, request string) (*http.Response, *bufio.Reader, error) {
	if _, err := io.WriteString(conn, request); err != nil {
		return nil, nil, err
	}
	r := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	for {
		resp, err := http.ReadResponse(r, nil)
		if err != nil || resp.StatusCode >= 200 {
			return resp, r, err
		}
	}
}
