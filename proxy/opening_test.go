package proxy

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
)

// helloFor returns a real ClientHello without its record header.
func helloFor(t testing.TB, name string) []byte {
	t.Helper()
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	header := make([]byte, recordHeader)
	_, err := io.ReadFull(server, header)
	must(t, err)
	hello := make([]byte, binary.BigEndian.Uint16(header[3:]))
	_, err = io.ReadFull(server, hello)
	must(t, err)
	return hello
}

func inRecords(message []byte, size int) (wire []byte) {
	for piece := range slices.Chunk(message, size) {
		wire = append(binary.BigEndian.AppendUint16(append(wire, recordHandshake, tlsMajor, 1), uint16(len(piece))), piece...)
	}
	return wire
}

// stated feeds wire to the opening check in pieces of the sizes that next gives.
func stated(wire []byte, next func() int) (string, error) {
	var buf []byte
	o := &opening{buf: &buf, more: func() error {
		if len(buf) == len(wire) {
			return io.EOF
		}
		buf = wire[:min(len(wire), len(buf)+next())]
		return nil
	}}
	hosts, err := o.statedHosts()
	return strings.Join(hosts, " "), err
}

func TestStatedHostsHoweverSplit(t *testing.T) {
	hello := helloFor(t, "b.test")
	const alert = "\x15\x03\x01\x00\x02\x01\x5a"
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		wire, hosts string
		err         error
	}{
		{wire: string(inRecords(hello, 1<<14)), hosts: "b.test"},
		{wire: string(inRecords(hello, 1)), hosts: "b.test"},
		{wire: alert + string(inRecords(hello, 100)), hosts: "b.test"},
		{wire: string(inRecords(helloFor(t, "203.0.113.1"), 1<<14))},
		{wire: string(inRecords([]byte{clientHello, 0, 0, 1, 0}, 9)), err: errMalformed},
		{wire: string(inRecords(append([]byte{clientHello, 0xff, 0, 0}, make([]byte, maxOpening)...), 1<<14)), err: errTooLarge},
		{wire: "GET / HTTP/1.1\r\nHost: b.test:8080\r\n\r\n", hosts: "b.test"},
		{wire: "\r\nget / http/1.0\nhOST:\t[2001:db8::1]\n\n", hosts: "2001:db8::1"},
		{wire: "PROPFIND / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n", hosts: "a.test b.test"},
		{wire: "GET http://u@b.test?x HTTP/1.1\r\nHost: a.test\r\n\r\n", hosts: "a.test b.test"},
		{wire: "GET /?to=http://b.test HTTP/1.1\r\nHost: a.test\r\n\r\n", hosts: "a.test"},
		{wire: "GET / HTTP/1.1\r\nHost:\r\n b.test\r\n\r\n", err: errMalformed},
		{wire: "GET / HTTP/1.1\r\nX: " + strings.Repeat("x", maxOpening), err: errTooLarge},
		{wire: "GET / HTTP/1.0\r\n\r\n"},
		{wire: "GET key\r\n"},
		{wire: "SSH-2.0-OpenSSH_9.2 Debian\r\n"},
		{wire: "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"},
		{wire: "\x00\x00\x00\x08\x04\xd2\x16\x2f"},
		{wire: "\x16\x00\x00\x00\x00 and so on"},
		{wire: "\x16\x02" + string(inRecords(hello, 1<<14)[2:]), hosts: "b.test"},
		{wire: "words " + strings.Repeat("x", maxOpening)},
	} {
		for _, largest := range []int{1, 7, 500, 1 << 20} {
			hosts, err := stated([]byte(c.wire), func() int { return 1 + random.IntN(largest) })
			if hosts != c.hosts || !errors.Is(err, c.err) {
				t.Errorf("%.40q in pieces up to %d: got %q, %v", c.wire, largest, hosts, err)
			}
		}
	}
}

func TestShortMessagesOfOtherProtocolsAreAnswered(t *testing.T) {
	r := newRig(t, Options{}, site)
	port := serveTCP(t, echo)
	for _, message := range []string{"G", "\x16", "ping", "GET key"} {
		p := r.connectTo(t, port)
		for range 2 {
			p.say(t, message)
			p.expect(t, message)
		}
	}
}

func TestAPauseDoesNotEndTheOpeningCheck(t *testing.T) {
	r := newRig(t, Options{}, site)
	port := serveTCP(t, echo)
	for _, wire := range []string{string(inRecords(helloFor(t, "b.test"), 1<<14)), "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"} {
		p := r.connectTo(t, port)
		p.say(t, wire[:1])
		p.expect(t, wire[:1]) // it was let through
		p.say(t, wire[1:])
		if rest, err := io.ReadAll(p.in); err == nil || bytes.Contains(rest, []byte("b.test")) {
			t.Errorf("the origin got %q (%v)", rest, err)
		}
	}
	if got := r.denials(); !slices.Equal(got, []string{"b.test: no rule", "b.test: no rule"}) {
		t.Errorf("denials: %q", got)
	}
}

func TestAnUnfinishedHelloIsRefused(t *testing.T) {
	r := newRig(t, Options{}, site, briefTimeouts)
	p := r.connectTo(t, serveTCP(t, echo))
	p.say(t, string(inRecords(helloFor(t, "a.test"), 1<<14)[:50]))
	if echoed, err := io.ReadAll(p.in); err == nil || isTimeout(err) || len(echoed) > 0 {
		t.Errorf("the origin got %q (%v)", echoed, err)
	}
	if got := r.denials(); !slices.Equal(got, []string{"a.test: " + string(reasonOpening)}) {
		t.Errorf("denials: %q", got)
	}
}
