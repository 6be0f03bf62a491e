package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const (
	sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	gssRequest = "\x00\x00\x00\x08\x04\xd2\x16\x30"
	ldapStart  = "\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"
	xmppStream = "<stream:stream to='a.test' xmlns='jabber:client'>"
)

var preambles = map[string]struct{ greeting, client string }{
	"postgres":      {"", sslRequest},
	"postgres, gss": {"", gssRequest + sslRequest},
	"mysql":         {"J\x00\x00\x00\x0a8.0", "\x20\x00\x00\x01\x85\xae\xff\x19" + strings.Repeat("\x00", 28)},
	"smtp":          {"220 mail\r\n", "EHLO me\r\nSTARTTLS\r\n"},
	"smtp, late":    {"220 mail\r\n", strings.Repeat("NOOP\r\n", maxPreamble) + "StartTLS \n"},
	"smtp, masked":  {"220 mail\r\n", "GET / HTTP/1.1\r\n\r\nSTARTTLS\r\n"},
	"imap":          {"* OK\r\n", "a1 CAPABILITY\r\na2 STARTTLS\r\n"},
	"pop3":          {"+OK\r\n", "STLS\r\n"},
	"ftp":           {"220 files\r\n", "AUTH TLS\r\n"},
	"ftp, spread":   {"220 files\r\n", "auth \t SSL\r\n"},
	"ldap":          {"", ldapStart},
	"ldap, late":    {"", "\x30\x84\x00\x02\x00\x00" + strings.Repeat("x", 2<<16) + ldapStart},
	"xmpp":          {"", xmppStream + "<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>"},
	"xmpp, spread":  {"", xmppStream + "<t:starttls\n xmlns:t='x'\n></t:starttls>"},
}

// greetAndEcho serves an origin that may speak first.
func greetAndEcho(t *testing.T, greeting string) int {
	return serveTCP(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, greeting)
		echo(conn)
	})
}

// roundTrip writes beside the read, since the text may exceed every buffer.
func (p peer) roundTrip(t *testing.T, text string) {
	t.Helper()
	go func() { _, _ = io.WriteString(p, text) }()
	p.expect(t, text)
}

func TestHelloAfterAPreambleIsChecked(t *testing.T) {
	allowed := string(inRecords(helloFor(t, "a.test"), 100))
	denied := string(inRecords(helloFor(t, "b.test"), 100))
	for name, c := range preambles {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{}, site)
			port := greetAndEcho(t, c.greeting)
			open := func(upTo int) peer {
				p := r.connectTo(t, port)
				p.expect(t, c.greeting)
				p.roundTrip(t, c.client[:upTo])
				return p
			}
			p := open(len(c.client))
			p.roundTrip(t, allowed)
			p.roundTrip(t, "\x17\x03\x03 and so on")

			hellos := []string{denied, "\x15\x03\x01\x00\x02\x01\x5a" + denied, "\x16\x00" + denied[2:]}
			for i, hello := range hellos {
				upTo := len(c.client) - i%2 // so that one hello comes in the preamble's last write
				p := open(upTo)
				p.say(t, c.client[upTo:]+hello)
				if rest, err := io.ReadAll(p.in); err == nil || isTimeout(err) || len(rest) > 1 {
					t.Errorf("the origin got %.40q (%v)", rest, err)
				}
			}
			if got := r.denials(); !slices.Equal(got, slices.Repeat([]string{"b.test: no rule"}, len(hellos))) {
				t.Errorf("denials: %q", got)
			}
		})
	}
}

func TestHelloThatNoProtocolAskedForIsData(t *testing.T) {
	r := newRig(t, Options{}, site)
	hello := string(inRecords(helloFor(t, "b.test"), 1<<14))
	for _, before := range []string{
		"\xd4\xc3\xb2\xa1 a packet capture\n",
		sslRequest + "\x00\x00\x00\x09\x00\x03\x00\x00\x00", // a login without TLS
		"DATA\r\nabout STARTTLS\r\n\x00\n",
		"\x05\x01\x00",                                                           // an origin that is a proxy
		"*2\r\n$4\r\nAUTH\r\n$2\r\npw\r\n*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$512\r\n", // a value for Redis
		"basic auth failed\n",
	} {
		r.connectTo(t, serveTCP(t, echo)).roundTrip(t, before+hello)
	}
	if got := r.denials(); got != nil {
		t.Errorf("denials: %q", got)
	}
}

func TestBulkIsLeftToTheKernel(t *testing.T) {
	var p preamble
	if !p.over(recordHandshake) {
		t.Error("TLS is watched")
	}
	for range maxPreamble {
		p.next(0)
	}
	if !p.over(0) || !p.over('S') || p.over('2') {
		t.Error("only a protocol that may start TLS late is to be watched")
	}
}

func TestUnfinishedLateHelloIsRefused(t *testing.T) {
	r := newRig(t, Options{}, site, briefTimeouts)
	p := r.connectTo(t, serveTCP(t, echo))
	p.roundTrip(t, sslRequest)
	p.say(t, string(inRecords(helloFor(t, "a.test"), 1<<14)[:50]))
	if echoed, err := io.ReadAll(p.in); err == nil || isTimeout(err) || len(echoed) > 0 {
		t.Errorf("the origin got %q (%v)", echoed, err)
	}
}

func TestNewPolicyRevokesALateHello(t *testing.T) {
	r := newRig(t, Options{}, site+" b.test:*")
	p := r.connectTo(t, serveTCP(t, echo))
	p.roundTrip(t, sslRequest)
	p.roundTrip(t, string(inRecords(helloFor(t, "b.test"), 1<<14)))
	r.SetPolicy(listOf(t, site))
	if _, err := p.in.ReadByte(); err == nil || isTimeout(err) {
		t.Errorf("the tunnel stays open: %v", err)
	}
}

func TestHelloAfterAnHTTPUpgradeIsChecked(t *testing.T) {
	r := newRig(t, Options{}, site)
	port := serveTCP(t, func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: TLS/1.2\r\n\r\n")
			echo(conn)
		}
	})
	for _, name := range []string{"a.test", "b.test"} {
		p := r.dial(t)
		p.ask(t, fmt.Sprintf("GET http://a.test:%d/ HTTP/1.1\r\nHost: a.test\r\nConnection: upgrade\r\nUpgrade: TLS/1.2\r\n\r\n", port))
		hello := inRecords(helloFor(t, name), 1<<14)
		p.say(t, string(hello))
		_ = p.CloseWrite() // a refusal may have reset it already
		if echoed, _ := io.ReadAll(p.in); bytes.Equal(echoed, hello) != (name == "a.test") {
			t.Errorf("%s: the origin got %d bytes", name, len(echoed))
		}
	}
}

func TestOversizedHelloWithAnOddVersionIsRefused(t *testing.T) {
	wire := inRecords(append([]byte{clientHello, 0, 0x80, 0, tlsMajor, 3}, make([]byte, 1<<15)...), 1)
	wire[1] = 0
	if _, err := stated(wire, func() int { return len(wire) }); err == nil {
		t.Error("it passes")
	}
}
