package testenv

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
)

// ProxyConfig describes an outer proxy. The zero value is an open HTTP proxy.
type ProxyConfig struct {
	Scheme         string // "http" (the default), "https" or "socks5"
	User, Password string // demanded of every client, if User is set
	Only443        bool   // refuse tunnels to other ports, as company proxies do
	Resign         bool   // open tunnels to port 443 and sign them again; see [Proxy.CAFile]
	Loopback       bool   // listen on the host's loopback, not in the internet
}

// A Proxy is an outer proxy. It resolves names itself, [Unlisted] ones too.
type Proxy struct {
	URL    string // with the credentials, as in HTTPS_PROXY
	Addr   string // host:port
	CAFile string // the authority with which it signs, if ProxyConfig.Resign is set

	t      testing.TB
	config ProxyConfig
	signer *authority

	mu   sync.Mutex
	seen []string
}

// NewProxy starts an outer proxy.
func NewProxy(t testing.TB, config ProxyConfig) *Proxy {
	t.Helper()
	if config.Scheme == "" {
		config.Scheme = "http"
	}
	p := &Proxy{t: t, config: config}
	machine := NewOrigin(t, IPv4Only)
	if config.Resign {
		var err error
		p.signer, err = newAuthority("company proxy")
		must(t, err)
		p.CAFile = filepath.Join(TempDir(t), "company.pem")
		must(t, replaceFile(p.CAFile, p.signer.pem()))
	}

	var handler func(*net.TCPConn)
	switch config.Scheme {
	case "http":
		handler = func(conn *net.TCPConn) { p.serveHTTP(conn) }
	case "https":
		certificate, err := worldCA.serverConfig(machine.Name, netip.MustParseAddr("127.0.0.1"))
		must(t, err)
		handler = func(conn *net.TCPConn) { p.serveHTTP(tls.Server(conn, certificate)) }
	case "socks5":
		handler = func(conn *net.TCPConn) { p.serveSOCKS5(conn) }
	default:
		t.Fatalf("testenv: no proxy speaks %q", config.Scheme)
	}

	if config.Loopback {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		serve(t, listener, handler)
		p.Addr = listener.Addr().String()
	} else {
		machine.TCP(3128, handler)
		p.Addr = machine.Name + ":3128"
	}
	address := url.URL{Scheme: config.Scheme, Host: p.Addr}
	if config.User != "" {
		address.User = url.UserPassword(config.User, config.Password)
	}
	p.URL = address.String()
	return p
}

// Seen returns the requests that the proxy has read, granted or not, in order:
//
//	CONNECT site7.test:443
//	GET http://site7.test/path
//	SOCKS5 site7.test:22
func (p *Proxy) Seen() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.seen)
}

func (p *Proxy) note(method, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, method+" "+target)
}

// serveHTTP serves one request for each connection.
func (p *Proxy) serveHTTP(client net.Conn) {
	in := bufio.NewReader(client)
	request, err := http.ReadRequest(in)
	if err != nil {
		return
	}
	p.note(request.Method, request.RequestURI)
	refuse := func(status int, header string) {
		_, _ = fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n%sConnection: close\r\nContent-Length: 0\r\n\r\n",
			status, http.StatusText(status), header)
	}
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte(p.config.User+":"+p.config.Password))
	if p.config.User != "" && request.Header.Get("Proxy-Authorization") != basic {
		refuse(http.StatusProxyAuthRequired, "Proxy-Authenticate: Basic realm=\"testenv\"\r\n")
		return
	}
	tunnel, target := request.Method == http.MethodConnect, request.URL.Host
	if request.URL.Port() == "" {
		target += ":80"
	}
	origin, err := p.dial(target, tunnel)
	if errors.Is(err, errPortRefused) {
		refuse(http.StatusForbidden, "")
		return
	} else if err != nil {
		refuse(http.StatusBadGateway, "")
		return
	}
	defer closeWith(p.t.Context(), origin)()

	if tunnel {
		if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
			p.tunnel(buffered{client, in}, origin, target)
		}
		return
	}
	request.Header.Del("Proxy-Authorization")
	request.Header.Del("Proxy-Connection")
	request.Close = request.Header.Get("Upgrade") == ""
	go func() {
		if request.Write(origin) == nil {
			_, _ = io.Copy(origin, in)
		}
	}()
	_, _ = io.Copy(client, origin)
}

var errPortRefused = errors.New("tunnels go to port 443 only")

func (p *Proxy) dial(target string, tunnel bool) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(target)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	if tunnel && p.config.Only443 && port != 443 {
		return nil, errPortRefused
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		addrs := resolve(host).addrs
		if len(addrs) == 0 {
			return nil, fmt.Errorf("no such host: %s", host)
		}
		addr = addrs[0]
	}
	return dialInInternet(net.Dialer{}, "tcp", netip.AddrPortFrom(addr, uint16(port)))
}

// tunnel copies both ways, passing half-closes on, until both have ended.
func (p *Proxy) tunnel(client, origin net.Conn, target string) {
	if host, port, _ := net.SplitHostPort(target); p.signer != nil && port == "443" {
		certificate, err := p.signer.serverConfig(host)
		if err != nil {
			return
		}
		client, origin = tls.Server(client, certificate), tls.Client(origin, &tls.Config{ServerName: host})
	}
	var both sync.WaitGroup
	for _, ends := range [][2]net.Conn{{client, origin}, {origin, client}} {
		both.Go(func() {
			_, _ = io.Copy(ends[0], ends[1])
			_ = ends[0].(halfCloser).CloseWrite()
		})
	}
	both.Wait()
}

type halfCloser interface{ CloseWrite() error }

// buffered is a connection whose first bytes were read ahead.
type buffered struct {
	net.Conn
	in *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.in.Read(p) }
func (b buffered) CloseWrite() error          { return b.Conn.(halfCloser).CloseWrite() }
