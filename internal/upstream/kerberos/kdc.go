package kerberos

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// fetch gets a ticket for HTTP/host. It starts in the user's realm, and moves
// on where krb5.conf or a KDC's referral says.
func (c *Client) fetch(ctx context.Context, tgt credential, host string) (credential, error) {
	realm := tgt.client.realm
	home := c.profile.realmOf(host)
	for hop := range maxReferrals {
		name := types.PrincipalName{NameType: nametype.KRB_NT_SRV_HST, NameString: []string{"HTTP", host}}
		if hop == 0 && home != "" && home != realm {
			name = types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", home}}
		}
		got, err := c.request(ctx, realm, tgt, name)
		parts := got.server.name.NameString
		if err != nil || len(parts) != 2 || parts[0] != "krbtgt" {
			return got, err
		}
		// A ticket for the KDC of another realm: ask there.
		tgt = got
		realm = parts[1]
	}
	return credential{}, errors.New("the KDCs refer to each other without end")
}

func (c *Client) request(ctx context.Context, realm string, tgt credential, name types.PrincipalName) (got credential, err error) {
	var ticket messages.Ticket
	if err := ticket.Unmarshal(tgt.ticket); err != nil {
		return got, errors.New("the ticket is damaged; run kinit")
	}
	settings := config.New()
	settings.LibDefaults.Canonicalize = true // asks for referrals
	request, err := messages.NewTGSReq(tgt.client.name, realm, settings, ticket, tgt.key, name, false)
	if err != nil {
		return got, err
	}
	wire, err := request.Marshal()
	if err != nil {
		return got, err
	}
	if wire, err = c.ask(ctx, realm, wire); err != nil {
		return got, err
	}
	var refusal messages.KRBError
	if refusal.Unmarshal(wire) == nil {
		return got, refusal
	}
	var reply messages.TGSRep
	if reply.Unmarshal(wire) != nil || len(reply.EncPart.Cipher) < minCipher || reply.DecryptEncPart(tgt.key) != nil {
		return got, fmt.Errorf("the answer of the KDC for %s cannot be read", realm)
	}
	if ok, err := reply.Verify(settings, request); !ok {
		return got, err
	}
	got = credential{client: tgt.client, server: principal{realm, reply.Ticket.SName}, key: reply.DecryptedEncPart.Key, end: reply.DecryptedEncPart.EndTime}
	got.ticket, err = reply.Ticket.Marshal()
	return got, err
}

// minCipher is longer than any confounder and checksum together. gokrb5 slices
// those off without checking the length, and would panic on less.
const minCipher = 64

// ask tries the realm's KDCs in turn, each but the last with half the time left.
func (c *Client) ask(ctx context.Context, realm string, request []byte) (reply []byte, err error) {
	kdcs := c.locate(ctx, realm)
	err = fmt.Errorf("no KDC is known for %s: name one in krb5.conf (KRB5_CONFIG)", realm)
	for i, kdc := range kdcs {
		share, cancel := ctx, func() {}
		if deadline, ok := ctx.Deadline(); ok && i < len(kdcs)-1 {
			share, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		}
		reply, err = c.exchange(share, kdc, request)
		late := share.Err() != nil
		cancel()
		switch opErr, isOp := errors.AsType[*net.OpError](err); {
		case err == nil:
			return reply, nil
		case late || isOp && opErr.Timeout():
			err = fmt.Errorf("the KDC %s did not answer in time", kdc)
		case isOp:
			err = fmt.Errorf("the KDC %s cannot be reached: %w", kdc, opErr.Err)
		default:
			err = fmt.Errorf("the KDC %s failed: %w", kdc, err)
		}
	}
	return nil, err
}

func (c *Client) locate(ctx context.Context, realm string) (kdcs []string) {
	for _, kdc := range c.profile[setting{"realms", realm, "kdc"}] {
		kdc = strings.TrimPrefix(strings.TrimPrefix(kdc, "tcp/"), "udp/")
		if strings.Contains(kdc, "://") {
			continue // behind an HTTPS gateway
		}
		if _, _, err := net.SplitHostPort(kdc); err != nil {
			kdc = net.JoinHostPort(strings.Trim(kdc, "[]"), "88")
		}
		kdcs = append(kdcs, kdc)
	}
	if len(kdcs) == 0 && c.profile.usesDNS() {
		_, records, _ := net.DefaultResolver.LookupSRV(ctx, "kerberos", "tcp", realm+".")
		for _, r := range records {
			kdcs = append(kdcs, net.JoinHostPort(strings.TrimSuffix(r.Target, "."), strconv.Itoa(int(r.Port))))
		}
	}
	return kdcs
}

// exchange speaks TCP, which every KDC must (RFC 4120, 7.2.2).
func (c *Client) exchange(ctx context.Context, kdc string, request []byte) ([]byte, error) {
	conn, err := c.dial(ctx, kdc)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxFile {
		return nil, errors.New("it does not speak Kerberos")
	}
	reply := make([]byte, size)
	_, err = io.ReadFull(conn, reply)
	return reply, err
}
