package upstream

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/go-ntlmssp"
)

// method is a way to log in at an HTTP proxy. The better ones come first.
type method int

const (
	none method = iota
	ticket
	ntlm
	ntlmAsNegotiate // what Windows sends to a Negotiate proxy when it has no ticket
	basic
)

func (m method) scheme() string {
	return [...]string{ticket: "Negotiate", ntlm: "NTLM", ntlmAsNegotiate: "Negotiate", basic: "Basic"}[m]
}

func (m method) usesPassword() bool { return m != none && m != ticket }
func (m method) isNTLM() bool       { return m == ntlm || m == ntlmAsNegotiate }

// perConnection reports whether m logs in a connection, and not one request.
func (m method) perConnection() bool { return m == ticket || m.isNTLM() }

func (m method) header(token []byte) string {
	return m.scheme() + " " + base64.StdEncoding.EncodeToString(token)
}

func (p *Proxy) hasPassword() bool { return p.user != "" || p.password != "" }

// canLogIn reports whether there is a password or a ticket cache to answer a 407 with.
func (p *Proxy) canLogIn() bool { return p.hasPassword() || p.kerberos != nil && p.kerberos.HasCache() }

func (p *Proxy) basicHeader() string { return basic.header([]byte(p.user + ":" + p.password)) }

// ticketHeader returns a Negotiate header, which is good for one use.
func (p *Proxy) ticketHeader(ctx context.Context) (string, error) {
	if p.kerberos == nil {
		return "", errors.New("it is not set up")
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/kdcShare)
		defer cancel()
	}
	token, err := p.kerberos.Token(ctx, p.Addr.Host())
	return ticket.header(token), err
}

// greeting is the proxy's answer to the first NTLM message.
type greeting struct {
	answer
	header  string // for the next request on the connection; "" if there can be none
	problem string // why not, if the answer is a 407
}

// greet sends the first NTLM message with a request that has no body.
func (p *Proxy) greet(conn net.Conn, m method, request string) (g greeting, err error) {
	hello, err := ntlmssp.NewNegotiateMessage("", "")
	if err != nil {
		return g, err
	}
	g.answer, err = exchange(conn, request+"Proxy-Connection: keep-alive\r\n", m.header(hello))
	if err != nil || g.StatusCode != http.StatusProxyAuthRequired {
		return g, err
	}
	challenge := challengeOf(g.Header, m.scheme())
	if challenge == nil {
		g.problem = "it sent no challenge"
		return g, nil
	}
	proof, err := ntlmssp.NewAuthenticateMessage(challenge, p.user, p.password, nil)
	switch {
	case err != nil:
		g.problem = p.quote(err.Error())
	case g.closes():
		g.problem = "it closes the connection in mid-login"
	default:
		g.header = m.header(proof)
		_, err = io.Copy(io.Discard, g.Body)
		return g, err
	}
	return g, nil
}

func challengeOf(h http.Header, scheme string) []byte {
	for _, value := range h.Values("Proxy-Authenticate") {
		for part := range strings.SplitSeq(value, ",") {
			if words := strings.Fields(part); len(words) == 2 && strings.EqualFold(words[0], scheme) {
				if token, err := base64.StdEncoding.DecodeString(words[1]); err == nil {
					return token
				}
			}
		}
	}
	return nil
}

// offeredSchemes picks the scheme names out of the challenges, whose
// parameters are separated by commas as the challenges themselves are.
func offeredSchemes(h http.Header) []string {
	var schemes []string
	for _, value := range h.Values("Proxy-Authenticate") {
		quoted := false
		for part := range strings.SplitSeq(value, ",") {
			word, _, _ := strings.Cut(strings.TrimSpace(part), " ")
			if !quoted && word != "" && !strings.Contains(word, "=") {
				schemes = append(schemes, word)
			}
			quoted = quoted != (strings.Count(part, `"`)%2 == 1)
		}
	}
	return schemes
}
