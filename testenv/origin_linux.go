package testenv

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// An Origin is a machine in the internet. It serves nothing until asked to, and
// records all that reaches the ports it serves.
type Origin struct {
	Name       string     // under .test; the names below it lead here too
	IPv4, IPv6 netip.Addr // zero if the origin has no such address

	t testing.TB

	mu    sync.Mutex
	ports []port
	seen  []string
}

type port struct {
	network string
	addr    netip.AddrPort
}

// An Option changes how an origin is found.
type Option int

const (
	IPv4Only Option = iota + 1 // no IPv6 address
	IPv6Only                   // no IPv4 address
	Unlisted                   // the DNS server denies the name; a [Proxy] knows it
)

// NewOrigin returns an origin with a new name, an IPv4 and an IPv6 address.
func NewOrigin(t testing.TB, options ...Option) *Origin {
	t.Helper()
	needWorld(t)
	o := &Origin{t: t}
	o.IPv4, o.IPv6 = lease(t)
	if slices.Contains(options, IPv4Only) {
		o.IPv6 = netip.Addr{}
	}
	if slices.Contains(options, IPv6Only) {
		o.IPv4 = netip.Addr{}
	}
	o.Name = register(record{addrs: o.addrs(), unlisted: slices.Contains(options, Unlisted)})
	return o
}

func (o *Origin) addrs() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{o.IPv4, o.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// TLSConfig returns a server configuration with the origin's certificate, which
// the test process and every [User.Command] trust.
func (o *Origin) TLSConfig() *tls.Config {
	o.t.Helper()
	config, err := worldCA.serverConfig(o.Name, o.addrs()...)
	must(o.t, err)
	return config
}

// HTTP serves handler on port 80, and over TLS with HTTP/2 on port 443. A nil
// handler serves:
//
//	/bytes/N   N zero bytes
//	/ws        a WebSocket that echoes
//	the rest   "hello from NAME\n"
func (o *Origin) HTTP(handler http.Handler) *Origin {
	o.t.Helper()
	if handler == nil {
		handler = o.site()
	}
	newServer := func() *http.Server {
		server := &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				o.note(fmt.Sprintf("%s %s%s %s", r.Method, r.Host, r.RequestURI, r.Proto))
				handler.ServeHTTP(w, r)
			}),
			ErrorLog: log.New(io.Discard, "", 0), // tests break connections on purpose
		}
		o.t.Cleanup(func() { server.Close() })
		return server
	}
	for _, listener := range o.listen(80) {
		server := newServer()
		go func() { _ = server.Serve(listener) }()
	}
	for _, listener := range o.listen(443) {
		server := newServer()
		server.TLSConfig = o.TLSConfig()
		go func() { _ = server.ServeTLS(listener, "", "") }()
	}
	return o
}

func (o *Origin) site() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "hello from %s\n", o.Name)
	})
	mux.HandleFunc("/bytes/{n}", func(w http.ResponseWriter, r *http.Request) {
		left, _ := strconv.Atoi(r.PathValue("n"))
		w.Header().Set("Content-Length", strconv.Itoa(left))
		for block := make([]byte, 256<<10); left > 0; left -= len(block) {
			if _, err := w.Write(block[:min(left, len(block))]); err != nil {
				return
			}
		}
	})
	mux.HandleFunc("/ws", func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), socket, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	})
	return mux
}

// TCP calls handler for each connection to the port, and then closes it. A nil
// handler echoes.
func (o *Origin) TCP(number uint16, handler func(*net.TCPConn)) *Origin {
	o.t.Helper()
	if handler == nil {
		handler = func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }
	}
	for _, listener := range o.listen(number) {
		serve(o.t, listener, handler)
	}
	return o
}

// serve runs handler for each connection. At the end of the test it closes them
// all and waits for the handlers.
func serve(t testing.TB, listener net.Listener, handler func(*net.TCPConn)) {
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer closeWith(t.Context(), conn)()
				handler(conn.(*net.TCPConn))
			})
		}
	})
}

// UDP echoes the datagrams sent to the port.
func (o *Origin) UDP(number uint16) *Origin {
	o.t.Helper()
	for _, addr := range o.addrs() {
		at := netip.AddrPortFrom(addr, number)
		var conn *net.UDPConn
		InInternet(o.t, func() (err error) {
			conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
			return err
		})
		o.t.Cleanup(func() { conn.Close() })
		o.addPort(port{"udp", at})
		go func() {
			for buf := make([]byte, 64<<10); ; {
				n, from, err := conn.ReadFromUDPAddrPort(buf)
				if err != nil {
					return
				}
				if from.Addr() != markerSource(addr) {
					o.note("udp " + at.String())
				}
				_, _ = conn.WriteToUDPAddrPort(buf[:n], from)
			}
		}()
	}
	return o
}

// Seen returns what has reached the origin, in order:
//
//	tcp 203.0.113.7:443                a connection
//	udp [2001:db8:1::7]:123            a datagram
//	GET site7.test/path?q HTTP/2.0     a request
//
// It includes connections and datagrams that are still queued in the kernel, so
// an empty result means that nothing came.
func (o *Origin) Seen() []string {
	o.t.Helper()
	o.mu.Lock()
	ports := slices.Clone(o.ports)
	o.mu.Unlock()
	for _, p := range ports {
		must(o.t, p.flush())
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.seen)
}

// flush sends a marker to the port and waits for the answer. Queues keep their
// order, so all that came before it has been recorded by then.
func (p port) flush() error {
	from := netip.AddrPortFrom(markerSource(p.addr.Addr()), 0)
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(from)}
	if p.network == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
	}
	conn, err := dialInInternet(dialer, p.network, p.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(deadline)); err != nil {
		return err
	}
	if p.network == "udp" {
		if _, err := conn.Write([]byte{0}); err != nil {
			return err
		}
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// markerSource is an address from which only markers come.
func markerSource(to netip.Addr) netip.Addr {
	if to.Is4() {
		return dnsAddr
	}
	return origins6.Addr()
}

func (o *Origin) listen(number uint16) []net.Listener {
	o.t.Helper()
	var listeners []net.Listener
	for _, addr := range o.addrs() {
		at := netip.AddrPortFrom(addr, number)
		var listener *net.TCPListener
		InInternet(o.t, func() (err error) {
			listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
			return err
		})
		o.t.Cleanup(func() { listener.Close() })
		o.addPort(port{"tcp", at})
		listeners = append(listeners, recorder{listener, o, at})
	}
	return listeners
}

// A recorder notes each connection and answers markers.
type recorder struct {
	*net.TCPListener
	origin *Origin
	at     netip.AddrPort
}

func (r recorder) Accept() (net.Conn, error) {
	for {
		conn, err := r.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap() != markerSource(r.at.Addr()) {
			r.origin.note("tcp " + r.at.String())
			return conn, nil
		}
		_, _ = conn.Write([]byte{0})
		conn.Close()
	}
}

func (o *Origin) addPort(p port) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ports = append(o.ports, p)
}

func (o *Origin) note(event string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen = append(o.seen, event)
}
