package proxy

import (
	"encoding/binary"
	"strings"
)

// preamble finds the places in a client's bytes where a server may start TLS
// after a plain exchange. It looks only where a protocol has asked for TLS, since
// a hello anywhere else is data, as in a packet capture that is being uploaded.
// The zero value is at the start of a stream.
type preamble struct {
	seen int64

	// Text protocols ask with a word, and the hello is the next thing that is not text.
	recent    uint64 // the last eight bytes, in lower case
	asked     bool
	lineEnded bool // since it was asked

	// Binary protocols ask with a message, and the hello follows that.
	postgres, mysql, ldap messages

	upgraded bool // an HTTP upgrade has asked, so the hello comes first
}

// The words that ask for TLS, as preamble.recent holds them.
const (
	wordStartTLS = 0x7374617274746c73 // "starttls": SMTP, IMAP, XMPP, NNTP, IRC, Sieve
	wordSTLS     = 0x73746c73         // "stls": POP3
	// FTP's. "auth" alone would also match the login of Redis, whose values are any bytes.
	wordAuthTLS = 0x6175746820746c73 // "auth tls"
	wordAuthSSL = 0x617574682073736c // "auth ssl"
)

// greetings are the first bytes that servers send in the text protocols, whose
// clients may ask for TLS however late: 220, * OK, +OK, XML, and those of Sieve and IRC.
const greetings = `2*+<":`

// over reports whether no more TLS is looked for, given the origin's first byte,
// which is zero until that comes.
func (p *preamble) over(greeting byte) bool {
	if isRecord(greeting) {
		return true
	}
	return p.seen >= maxPreamble && p.ldap.lost && strings.IndexByte(greetings, greeting) < 0
}

// next takes one byte, and reports whether a TLS record may start with it.
func (p *preamble) next(b byte) bool {
	due := p.nextText(b) || p.upgraded && p.seen == 0
	p.seen++
	if !p.postgres.lost {
		due = p.postgres.next(b, postgresSize) || due
	}
	if !p.mysql.lost {
		due = p.mysql.next(b, mysqlSize) || due
	}
	if !p.ldap.lost {
		due = p.ldap.next(b, ldapSize) || due
	}
	return due && isRecord(b)
}

func (p *preamble) nextText(b byte) (due bool) {
	before := p.recent
	if 'A' <= b && b <= 'Z' {
		b += 'a' - 'A'
	}
	if b == '\t' {
		b = ' '
	}
	if b == ' ' && byte(before) == ' ' {
		return false // a run of blanks counts as one
	}
	p.recent = before<<8 | uint64(b)
	switch {
	case p.recent == wordStartTLS, p.recent == wordAuthTLS, p.recent == wordAuthSSL, uint32(before) == wordSTLS && isSpace(b):
		p.asked = true
		p.lineEnded = b == '\n'
	case !p.asked:
	case b == '\n':
		p.lineEnded = true
	case b < ' ' && !isSpace(b):
		p.asked = !p.lineEnded
		return byte(before) == '>' || isSpace(byte(before))
	}
	return false
}

// answered notes that the hello which was asked for has come.
func (p *preamble) answered() { p.asked = false }

func isSpace(b byte) bool { return b == ' ' || b == '\t' || b == '\r' || b == '\n' }

// messages follows a stream for as long as it consists of one protocol's messages.
type messages struct {
	head  [10]byte
	held  uint8  // bytes of head
	left  uint32 // bytes of the message after its head
	ended bool   // a message, with the last byte
	lost  bool   // the stream is something else
}

// A sizer returns the whole size of the message that starts with head, zero if
// it needs more of that, or notMessage.
type sizer func(head []byte) int64

const notMessage = -1

// next takes one byte, and reports whether it is the first after a message.
func (m *messages) next(b byte, sizeOf sizer) (first bool) {
	first = m.ended
	if m.left > 0 {
		m.left--
		m.ended = m.left == 0
		return false
	}
	m.head[m.held] = b
	m.held++
	m.ended = false
	switch size := sizeOf(m.head[:m.held]); {
	case size == 0:
	case size < int64(m.held):
		m.lost = true
	default:
		m.left = uint32(size - int64(m.held))
		m.held = 0
		m.ended = m.left == 0
	}
	return first
}

// postgresSize knows SSLRequest and GSSENCRequest, which may come in either order.
func postgresSize(head []byte) int64 {
	const sslRequest, gssRequest = 80877103, 80877104
	if len(head) < 8 {
		return 0
	}
	if code := binary.BigEndian.Uint32(head[4:]); code != sslRequest && code != gssRequest {
		return notMessage
	}
	return max(8, int64(binary.BigEndian.Uint32(head)))
}

// mysqlSize knows the answer to the server's greeting, if that has CLIENT_SSL set.
func mysqlSize(head []byte) int64 {
	const sequence, clientSSL = 1, 0x0800
	if len(head) < 6 {
		return 0
	}
	if head[2] != 0 || head[3] != sequence || binary.LittleEndian.Uint16(head[4:])&clientSSL == 0 {
		return notMessage
	}
	return 4 + int64(binary.LittleEndian.Uint16(head))
}

// ldapSize knows any BER sequence, of which StartTLS is one.
func ldapSize(head []byte) int64 {
	const sequence, longForm, longestLength = 0x30, 0x80, 8
	switch {
	case head[0] != sequence:
		return notMessage
	case len(head) < 2:
		return 0
	case head[1] < longForm:
		return 2 + int64(head[1])
	case head[1] == longForm || head[1] > longForm+longestLength:
		return notMessage
	case len(head) < 2+int(head[1]-longForm):
		return 0
	}
	var size uint32
	for _, b := range head[2:] {
		size = size<<8 | uint32(b)
	}
	return int64(len(head)) + int64(size)
}
