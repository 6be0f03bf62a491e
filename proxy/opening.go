package proxy

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"strings"
)

var (
	errTooLarge  = errors.New("the opening is too large")
	errMalformed = errors.New("the opening is malformed")
)

// maxMethod is longer than any HTTP method.
const maxMethod = 32

// certainty says how the bytes so far look, and so how long they may be held
// back from the origin while the rest is awaited.
type certainty int

const (
	unlikely certainty = iota // not yet ruled out: pass them on
	likely                    // hold them briefly
	certain                   // hold them to the end of the opening
)

// opening reads the start of a stream, taking each byte once however the stream
// is split.
type opening struct {
	buf       *[]byte
	more      func() error // extends *buf
	pos       int
	certainty certainty
}

// peek returns the next n bytes.
func (o *opening) peek(n int) ([]byte, error) {
	if o.pos+n > maxOpening {
		return nil, errTooLarge
	}
	for len(*o.buf) < o.pos+n {
		if err := o.more(); err != nil {
			return nil, err
		}
	}
	return (*o.buf)[o.pos : o.pos+n], nil
}

// line takes the next line, without its ending.
func (o *opening) line() (string, error) {
	for n := 1; ; n++ {
		b, err := o.peek(n)
		if err != nil {
			return "", err
		}
		if b[n-1] == '\n' {
			o.pos += n
			return string(bytes.TrimSuffix(b[:n-1], []byte("\r"))), nil
		}
	}
}

// header takes an HTTP header and returns the values of one field.
func (o *opening) header(field string) (values []string, err error) {
	inField := false
	for {
		line, err := o.line()
		if err != nil || line == "" {
			return values, err
		}
		if inField && (line[0] == ' ' || line[0] == '\t') {
			return nil, errMalformed // servers disagree on what a folded line means
		}
		name, value, _ := strings.Cut(line, ":")
		inField = strings.EqualFold(strings.TrimSpace(name), field)
		if inField {
			values = append(values, strings.TrimSpace(value))
		}
	}
}

// statedHosts returns the hosts that a TLS hello or an HTTP/1 request names,
// and none for any other protocol.
func (o *opening) statedHosts() ([]string, error) {
	first, err := o.peek(1)
	if err != nil {
		return nil, err
	}
	if isRecord(first[0]) {
		return o.helloHosts()
	}
	return o.requestHosts()
}

func (o *opening) requestHosts() ([]string, error) {
	if ok, err := o.skipMethod(); !ok {
		return nil, err
	}
	line, err := o.line()
	if errors.Is(err, errTooLarge) && o.certainty == unlikely {
		return nil, nil
	}
	words := strings.Fields(line)
	if err != nil || len(words) < 2 || !strings.HasPrefix(strings.ToUpper(words[len(words)-1]), "HTTP/1") {
		return nil, err
	}

	o.certainty = certain
	hosts, err := o.header("host")
	if scheme, rest, ok := strings.Cut(words[0], "://"); ok && !strings.Contains(scheme, "/") {
		// In an absolute target, the authority overrides the Host field.
		authority := rest[:strings.IndexAny(rest+"/", "/?#")]
		hosts = append(hosts, authority[strings.LastIndexByte(authority, '@')+1:])
	}
	hosts = slices.DeleteFunc(hosts, func(h string) bool { return h == "" })
	for i, h := range hosts {
		hosts[i] = hostOnly(h)
	}
	return hosts, err
}

// skipMethod takes the empty lines that servers tolerate, a method and a space.
// It reports false as soon as the bytes are something else.
func (o *opening) skipMethod() (bool, error) {
	var method []byte
	for len(method) < maxMethod {
		b, err := o.peek(1)
		if err != nil {
			if errors.Is(err, errTooLarge) {
				err = nil
			}
			return false, err
		}
		o.pos++
		switch c := b[0]; {
		case len(method) == 0 && (c == '\r' || c == '\n'):
			continue
		case len(method) > 0 && (c == ' ' || c == '\t'):
			return true, nil
		case c <= ' ' || c > '~':
			return false, nil
		default:
			method = append(method, c)
		}
		o.certainty = unlikely
		if strings.Contains(" GET HEAD POST PUT DELETE OPTIONS PATCH TRACE CONNECT", " "+string(method)) {
			o.certainty = likely
		}
	}
	return false, nil
}

// hostOnly drops the port and the brackets from a Host field.
func hostOnly(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		return host
	}
	if strings.HasPrefix(authority, "[") && strings.HasSuffix(authority, "]") {
		return authority[1 : len(authority)-1]
	}
	return authority
}
