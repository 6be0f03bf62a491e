package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"

	"github.com/postern/postern/internal/upstream/unlogged"
)

var errOnlyHTTP1 = errors.New("the origin does not offer HTTP/2")

// newTransports makes one transport for each version of HTTP. Their TLS is set
// up here, since package unlogged must stand between it and the transport.
func (d *webDoor) newTransports() {
	d.transport = &http.Transport{
		DisableCompression:     true,
		ExpectContinueTimeout:  continueTimeout,
		IdleConnTimeout:        poolTimeout,
		MaxIdleConns:           maxPooled,
		MaxIdleConnsPerHost:    maxPooled,
		MaxResponseHeaderBytes: maxResponseHeader,
		ReadBufferSize:         tlsRecordSize,
		DialContext:            d.dialPlain,
	}
	d.transport2 = d.transport.Clone()
	d.transport.DialTLSContext = d.dialHTTP1
	d.transport2.DialTLSContext = d.dialHTTP2
	// To the transport, a connection that is no *tls.Conn is an unencrypted one.
	d.transport2.Protocols = new(http.Protocols)
	d.transport2.Protocols.SetUnencryptedHTTP2(true)
	d.transport2.TLSNextProto = nil
}

// send takes a request that the gate has let through to its origin or outer proxy.
func (d *webDoor) send(p *passage, r *http.Request) (*http.Response, error) {
	if p.asRequest() {
		return d.forwarders[p.outer].RoundTrip(r)
	}
	if r.ProtoMajor == 2 && !d.onlyHTTP1.has(p.dest) {
		resp, err := d.transport2.RoundTrip(r)
		if !errors.Is(err, errOnlyHTTP1) {
			return resp, err
		}
		d.onlyHTTP1.add(p.dest)
	}
	return d.transport.RoundTrip(r)
}

// The transport's address is ignored: a connection goes where the gate said.

func (d *webDoor) dialPlain(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := d.dial(ctx)
	if err != nil {
		return nil, err
	}
	return unlogged.NewHTTP1(conn, maxResponseHeader), nil
}

func (d *webDoor) dialHTTP1(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := d.dialTLS(ctx)
	if err != nil {
		return nil, err
	}
	return unlogged.NewHTTP1(conn, maxResponseHeader), nil
}

func (d *webDoor) dialHTTP2(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := d.dialTLS(ctx, "h2", "http/1.1")
	if err != nil {
		return nil, err
	}
	if conn.ConnectionState().NegotiatedProtocol != "h2" {
		conn.Close()
		return nil, errOnlyHTTP1
	}
	return unlogged.NewHTTP2(conn, maxResponseHeader), nil
}

func (d *webDoor) dialTLS(request context.Context, protocols ...string) (*tls.Conn, error) {
	conn, err := d.dial(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(d.server.ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(conn, &tls.Config{ServerName: exchangeOf(request).passage.dest.Host(), NextProtos: protocols})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}
