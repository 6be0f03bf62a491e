//go:build linux

package conformance

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

// A prelude is a server's part up to TLS: what it waits for and what it says, in turn.
type prelude []string

// The keys are the protocols of openssl s_client -starttls.
var preludes = map[string]prelude{
	"postgres": {"\x16\x2f", "S"},
	"mysql":    {"", "\x1c\x00\x00\x00\x0a8\x00\x01\x00\x00\x0012345678\x00\xff\xff\x21\x02\x00\xff\xff\x15\x00\x00\x00\x00", "\x21" + strings.Repeat("\x00", 23), ""},
	"smtp":     {"", "220 mail\r\n", "\n", "250-mail\r\n250 STARTTLS\r\n", "\n", "220 go\r\n"},
	"imap":     {"", "* OK\r\n", "\n", "* CAPABILITY STARTTLS\r\n. OK\r\n", "\n", ". OK\r\n"},
	"pop3":     {"", "+OK\r\n", "\n", "+OK\r\n"},
	"ftp":      {"", "220 files\r\n", "\n", "234 go\r\n"},
	"ldap":     {"20037", "\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x00\x04\x00\x04\x00"},
	"xmpp":     {">", "<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>", "/>", "<proceed/>"},
}

// serve holds the prelude, and then greets over TLS. It passes on each server name.
func (d prelude) serve(o *testenv.Origin, port uint16, names chan<- string) {
	config := o.TLSConfig()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		names <- hello.ServerName
		return nil, nil
	}
	o.TCP(port, func(conn *net.TCPConn) {
		in := bufio.NewReader(oneByte{conn})
		for i := 0; i < len(d); i += 2 {
			for heard := ""; !strings.HasSuffix(heard, d[i]); {
				b, err := in.ReadByte()
				if err != nil {
					return
				}
				heard += string([]byte{b})
			}
			_, _ = io.WriteString(conn, d[i+1])
		}
		secure := tls.Server(conn, config)
		_, _ = io.WriteString(secure, hello(o))
		secure.Close()
	})
}

func TestStartTLSWithOpenSSL(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		openssl := testenv.Need(t, "openssl")
		o, hidden := testenv.NewOrigin(t), testenv.NewName(t)
		names := make(chan string, 2*len(preludes))
		port := uint16(1000)
		for protocol, d := range preludes {
			port++
			d.serve(o, port, names)
			dest := fmt.Sprint(o.Name, ":", port)
			got := s.run(t, allow(dest), "sh", "-c", `for name in "$3" "$4"; do "$0" s_client -quiet -starttls "$1" -connect "$2" -servername "$name"; done`,
				openssl, protocol, dest, o.Name, hidden)
			if got.Stdout != hello(o) || !strings.Contains(got.Stderr, "postern: blocked "+hidden) {
				t.Errorf("%s: %v", protocol, got)
			}
		}
		for len(names) > 0 {
			if name := <-names; name != o.Name {
				t.Errorf("the origin saw %q", name)
			}
		}
	})
}

func TestHelloAfterSSLRequestThroughEveryDoor(t *testing.T) {
	const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	each(t, func(t *testing.T, s setup) {
		o, hidden := testenv.NewOrigin(t), testenv.NewName(t)
		received := echoAndReport(o, 5432)
		in := s.enter(t, allow(o.Name+":5432")...)
		eachDoor(t, tunnelDoors, func(t *testing.T, d door) {
			conn := in.client(t).mustOpen(t, d, o.Name+":5432")
			send(t, conn, sslRequest)
			wantNext(t, conn, sslRequest)
			openings["hello byte by byte"].sendTo(conn, hidden)
			wantCutOff(t, conn, "the hello")
			if got := receive(t, received, "the origin's connection to end"); got != sslRequest {
				t.Errorf("the origin received %.100q", got)
			}
		})
		wantContains(t, in.leave().Stderr, "postern: blocked "+hidden)
	})
}
