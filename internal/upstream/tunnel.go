package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/allowlist"
)

// Dial opens a TCP connection to the proxy.
type Dial func(context.Context) (net.Conn, error)

// open returns a connection on which the proxy takes requests.
func (p *Proxy) open(ctx context.Context, dial Dial) (net.Conn, error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, p.Failure(err)
	}
	if p.Scheme != HTTPS {
		return conn, nil
	}
	config := &tls.Config{ServerName: p.Addr.Host(), MinVersion: tls.VersionTLS12}
	if p.roots != nil {
		config.RootCAs = p.roots()
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, p.Failure(err)
	}
	return secure, nil
}

// Tunnel returns a connection to d through the proxy, and any bytes of d's that
// arrived with the proxy's answer. via is the request's Via header.
func (p *Proxy) Tunnel(ctx context.Context, dial Dial, d allowlist.Dest, via string) (conn net.Conn, early []byte, err error) {
	if p.Scheme == SOCKS5 {
		conn, err = p.talk(ctx, dial, func(conn net.Conn) error { return p.socksConnect(ctx, conn, d) })
		return conn, nil, err
	}
	l := p.newLogin(ctx, d.String())
	defer l.end()
	for {
		var a answer
		var sent bool
		conn, err = p.talk(ctx, dial, func(conn net.Conn) (err error) {
			a, sent, err = l.connect(conn, requestHead(http.MethodConnect, d.String(), d.String(), via))
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		if a.StatusCode/100 == 2 {
			l.passed(sent)
			early, _ = a.rest.Peek(a.rest.Buffered()) // from memory
			return conn, early, nil
		}
		conn.Close()
		if a.StatusCode != http.StatusProxyAuthRequired && !l.mayWantBasic(a.Response) {
			l.passed(sent && a.StatusCode >= 500) // a 4xx may be about the credentials
			return nil, nil, p.refused(a.Response, portAdvice(a.StatusCode, d))
		}
		if err := l.retry(ctx, a.Response, sent); err != nil {
			return nil, nil, err
		}
	}
}

func portAdvice(status int, d allowlist.Dest) string {
	if status == http.StatusForbidden && d.Port() != 443 {
		return "it may permit tunnels to port 443 only"
	}
	return ""
}

// mayWantBasic recognises a proxy that refuses strangers without a challenge.
// It is offered the password only where the network cannot read it.
func (l *login) mayWantBasic(resp *http.Response) (may bool) {
	p := l.proxy
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden || errorMark(resp) != "" {
		return false
	}
	p.account.locked(func() { may = !p.account.offers })
	return may && l.method == none && p.hasPassword() && (p.Scheme == HTTPS || p.Addr.Loopback())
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

// talk opens a connection and runs a handshake on it until ctx ends.
func (p *Proxy) talk(ctx context.Context, dial Dial, handshake func(net.Conn) error) (net.Conn, error) {
	conn, err := p.open(ctx, dial)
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

// connect makes one try at a tunnel, and reports whether it carried credentials.
func (l *login) connect(conn net.Conn, request string) (a answer, sent bool, err error) {
	var header string
	switch {
	case l.method == basic:
		header = l.proxy.basicHeader()
	case l.method == ticket:
		header = l.ticket
	case l.method.isNTLM():
		g, err := l.proxy.greet(conn, l.method, request)
		if header = g.header; err != nil || header == "" {
			l.note("NTLM", g.problem)
			return g.answer, false, err
		}
	}
	a, err = exchange(conn, request, header)
	return a, header != "", err
}

// requestHead returns the start of a request of postern's own.
func requestHead(verb, target, host, via string) string {
	head := verb + " " + target + " HTTP/1.1\r\nHost: " + host + "\r\nUser-Agent: postern\r\n"
	if via != "" {
		head += "Via: " + via + "\r\n"
	}
	return head
}

// answer is a response of which only the header has been read.
type answer struct {
	*http.Response
	rest *bufio.Reader
}

// closes reports whether no request can follow. Old proxies say so in a field of their own.
func (a answer) closes() bool {
	if a.Body == http.NoBody || a.ContentLength >= 0 {
		if said := a.Header.Get("Proxy-Connection"); said != "" {
			return strings.EqualFold(said, "close")
		}
	}
	return a.Close
}

// exchange ends the request's header, sends it, and reads that of its final answer.
func exchange(conn net.Conn, request, authorization string) (answer, error) {
	if authorization != "" {
		request += "Proxy-Authorization: " + authorization + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return answer{}, err
	}
	verb, _, _ := strings.Cut(request, " ")
	r := bufio.NewReader(io.LimitReader(conn, maxAnswer))
	for {
		resp, err := http.ReadResponse(r, &http.Request{Method: verb})
		if err != nil || resp.StatusCode >= 200 {
			return answer{resp, r}, err
		}
	}
}
