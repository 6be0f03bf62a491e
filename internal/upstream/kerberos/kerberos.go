// Package kerberos makes SPNEGO tokens from the tickets in a file credential
// cache. It never logs in, renews a ticket or writes a file.
//
// The messages and ciphers are gokrb5's. Its client is not used, since that
// takes no deadline, and neither are its parsers, which refuse common settings
// and trust the lengths in a cache that the command can write.
package kerberos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"
)

const (
	// maxFile bounds a cache, a configuration file and a KDC's reply. A ticket stays under 64 KiB.
	maxFile = 4 << 20
	// maxIncludes bounds the depth of configuration files, which may include themselves.
	maxIncludes = 4
	// maxReferrals bounds the realms on the way to a service.
	maxReferrals = 5
	// expiryMargin keeps a ticket from running out on its way to the proxy.
	expiryMargin = 5 * time.Second
	// failurePause is how long a failure is remembered, so that a burst of
	// connections does not wait for the same KDC in turn.
	failurePause = 10 * time.Second
)

// Dial opens a TCP connection to a KDC at "host:port".
type Dial func(ctx context.Context, address string) (net.Conn, error)

// Client gets and keeps service tickets. It is safe for concurrent use.
type Client struct {
	dial       Dial
	profile    profile
	cacheName  string
	startRealm string // of the cache's owner, before the command started

	turn    chan struct{} // a lock that a context can give up on
	tickets map[string]fetched
}

// fetched is a ticket or the failure to get one.
type fetched struct {
	credential
	err error
}

// New reads the configuration and the cache's realm at once. The cache is read
// again whenever a ticket is needed, so that a later kinit takes effect, but by
// then the command may have written it. So only this first realm and those of
// krb5.conf are contacted: a realm that the command chose would be a way out.
func New(environ []string, dial Dial) *Client {
	c := &Client{dial: dial, turn: make(chan struct{}, 1), tickets: map[string]fetched{}}
	c.profile = loadProfile(getenv(environ, "KRB5_CONFIG"))
	c.cacheName = cmp.Or(getenv(environ, "KRB5CCNAME"), c.profile.defaultCache())
	if cache, err := loadCache(c.cacheName); err == nil {
		c.startRealm = cache.owner.realm
	}
	return c
}

func getenv(environ []string, name string) (value string) {
	for _, kv := range environ {
		if v, ok := strings.CutPrefix(kv, name+"="); ok {
			value = v
		}
	}
	return value
}

// HasCache reports whether the user has a cache that can be read.
func (c *Client) HasCache() bool {
	_, err := loadCache(c.cacheName)
	return err == nil
}

// Token returns a token, good for one use, for the service HTTP/host.
func (c *Client) Token(ctx context.Context, host string) ([]byte, error) {
	service, err := c.ticket(ctx, host)
	if err != nil {
		return nil, err
	}
	var ticket messages.Ticket
	if err := ticket.Unmarshal(service.ticket); err != nil {
		return nil, errors.New("the ticket is damaged; run kinit")
	}
	user := &client.Client{Credentials: credentials.NewFromPrincipalName(service.client.name, service.client.realm)}
	first, err := spnego.NewNegTokenInitKRB5(user, ticket, service.key)
	if err != nil {
		return nil, err
	}
	return (&spnego.SPNEGOToken{Init: true, NegTokenInit: first}).Marshal()
}

func (c *Client) ticket(ctx context.Context, host string) (credential, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return credential{}, errors.New("the KDC did not answer in time")
	}
	if known := c.tickets[host]; known.valid() {
		return known.credential, known.err
	}
	cache, err := loadCache(c.cacheName)
	if err != nil {
		return credential{}, err
	}
	if service, ok := cache.find("HTTP", host); ok && service.valid() {
		c.tickets[host] = fetched{credential: service}
		return service, nil
	}
	realm := cache.owner.realm
	tgt, ok := cache.find("krbtgt", realm)
	switch {
	case realm != c.startRealm && !c.profile.names(realm):
		return tgt, errors.New("the cache is now for a realm that krb5.conf does not name; start postern again")
	case !ok:
		return tgt, fmt.Errorf("the cache %s holds no ticket-granting ticket; run kinit", c.cacheName)
	case !tgt.valid():
		return tgt, fmt.Errorf("the ticket in %s expired at %s; run kinit", c.cacheName, tgt.end.Format(time.DateTime))
	}
	service, err := c.fetchForHost(ctx, tgt, host)
	if err != nil {
		service.end = time.Now().Add(expiryMargin + failurePause) // the failure stays valid that long
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		c.tickets[host] = fetched{service, err}
	}
	return service, err
}

// fetchForHost also tries the canonical name, since a proxy is often known by an alias.
func (c *Client) fetchForHost(ctx context.Context, tgt credential, host string) (credential, error) {
	service, err := c.fetch(ctx, tgt, host)
	refusal, refused := errors.AsType[messages.KRBError](err)
	switch {
	case !refused:
		return service, err
	case refusal.ErrorCode != errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN:
		return service, fmt.Errorf("the KDC refused a ticket for HTTP/%s: %s", host, errorcode.Lookup(refusal.ErrorCode))
	}
	if _, err := netip.ParseAddr(host); err != nil {
		canonical, _ := net.DefaultResolver.LookupCNAME(ctx, host)
		canonical = strings.ToLower(strings.TrimSuffix(canonical, "."))
		if canonical != "" && canonical != host {
			if service, err := c.fetch(ctx, tgt, canonical); err == nil {
				return service, nil
			}
		}
	}
	return service, fmt.Errorf("the KDC does not know HTTP/%s; give the proxy by the full name under which it is registered", host)
}

type principal struct {
	realm string
	name  types.PrincipalName
}

// credential is a ticket with what its holder knows about it.
type credential struct {
	client, server principal
	key            types.EncryptionKey
	end            time.Time
	ticket         []byte
}

func (c credential) valid() bool { return time.Until(c.end) > expiryMargin }
