package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/upstream/socks"
)

// socksConnect sends names unresolved, since only the proxy may know them.
func (p *Proxy) socksConnect(ctx context.Context, conn net.Conn, d allowlist.Dest) error {
	if err := p.socksLogin(ctx, conn, d.String()); err != nil {
		return err
	}
	if _, err := conn.Write(socks.AppendMessage(nil, socks.Connect, d.Host(), d.Port())); err != nil {
		return err
	}
	code, _, _, err := socks.ReadMessage(conn)
	if code != socks.Succeeded {
		return p.failed(fmt.Sprintf("answered with SOCKS reply %d (%s)", code, socks.ReplyText(code)))
	}
	return err
}

func (p *Proxy) socksLogin(ctx context.Context, conn net.Conn, host string) error {
	methods := []byte{socks.NoAuth}
	if p.hasPassword() {
		methods = append(methods, socks.Password)
	}
	answer, err := ask(conn, append([]byte{socks.Version, byte(len(methods))}, methods...))
	switch {
	case err != nil:
		return err
	case answer[0] != socks.Version:
		return p.failed("does not speak SOCKS5")
	case answer[1] == socks.NoAuth:
		return nil
	case !p.hasPassword():
		return p.failed("needs credentials: --upstream-credentials FILE, or socks5://USER:PASSWORD@" + p.Addr.String())
	case answer[1] != socks.Password:
		return p.failed("takes no password; postern lacks its other methods, such as GSSAPI")
	case len(p.user) > 255 || len(p.password) > 255:
		return p.failed("cannot take a user or password longer than 255 bytes")
	}
	login := append([]byte{socks.PasswordVersion, byte(len(p.user))}, p.user...)
	login = append(append(login, byte(len(p.password))), p.password...)

	done, err := p.account.awaitTurn(ctx, host)
	if errors.Is(err, errRefused) {
		return p.failed("needs a login: " + err.Error())
	} else if err != nil {
		return err
	}
	defer done()
	if answer, err = ask(conn, login); err != nil {
		return err
	}
	if answer[1] != socks.Succeeded {
		p.account.refused(basic, host)
		return p.failed("needs a login: " + errRefused.Error())
	}
	p.account.accepted(basic, host)
	return nil
}

func ask(conn net.Conn, question []byte) (answer [2]byte, err error) {
	if _, err = conn.Write(question); err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	return answer, err
}
