package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const tableName = "postern"

// NFTables installs the capture by netlink, in one transaction.
func (c Capture) NFTables() error {
	b := &batch{}
	for _, f := range c.Families {
		c.addTable(b, f)
	}
	if err := b.commit(); err != nil {
		return fmt.Errorf("nftables: %w", kernelError(err))
	}
	return nil
}

// batch is a transaction. It takes the place of nftables.Conn, which has each rule
// acknowledged and echoed: reading those takes longer than the rest of the set-up.
type batch struct {
	messages []netlink.Message
	family   byte  // of the table that is being added
	err      error // the first failure to encode
}

func (b *batch) commit() error {
	if b.err != nil {
		return b.err
	}
	if len(b.messages) == 0 {
		return errors.New("no address family to capture")
	}
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	b.messages[len(b.messages)-1].Header.Flags |= netlink.Acknowledge
	begin := message(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES, nil)
	end := message(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES, nil)
	err = request(conn, slices.Concat([]netlink.Message{begin}, b.messages, []netlink.Message{end})...)
	// Closing blocks until the kernel has freed the transaction, which need not hold up the start.
	go conn.Close()
	return err
}

func (b *batch) add(kind uint16, flags netlink.HeaderFlags, attributes *netlink.AttributeEncoder) {
	data, err := attributes.Encode()
	b.err = cmp.Or(b.err, err)
	b.messages = append(b.messages, message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, netlink.Create|flags, b.family, 0, data))
}

// table adds the table of a family, to which the chains that follow belong. Each
// family has its own, since a kernel without IPv6 has no inet tables.
func (b *batch) table(f Family) {
	b.family = unix.NFPROTO_IPV6
	if f.Own.Is4() {
		b.family = unix.NFPROTO_IPV4
	}
	table := newAttributes()
	table.String(unix.NFTA_TABLE_NAME, tableName)
	b.add(unix.NFT_MSG_NEWTABLE, 0, table)
}

// chain adds a base chain, and returns a function that appends a rule to it.
func (b *batch) chain(name, kind string, hook uint32, priority int32, policy expr.VerdictKind) func(...[]expr.Any) {
	chain := newAttributes()
	chain.String(unix.NFTA_CHAIN_TABLE, tableName)
	chain.String(unix.NFTA_CHAIN_NAME, name)
	chain.Nested(unix.NFTA_CHAIN_HOOK, func(place *netlink.AttributeEncoder) error {
		place.Uint32(unix.NFTA_HOOK_HOOKNUM, hook)
		place.Int32(unix.NFTA_HOOK_PRIORITY, priority)
		return nil
	})
	chain.Uint32(unix.NFTA_CHAIN_POLICY, uint32(policy))
	chain.String(unix.NFTA_CHAIN_TYPE, kind)
	b.add(unix.NFT_MSG_NEWCHAIN, 0, chain)
	return func(parts ...[]expr.Any) { b.rule(name, slices.Concat(parts...)) }
}

func (b *batch) rule(chain string, expressions []expr.Any) {
	rule := newAttributes()
	rule.String(unix.NFTA_RULE_TABLE, tableName)
	rule.String(unix.NFTA_RULE_CHAIN, chain)
	rule.Nested(unix.NFTA_RULE_EXPRESSIONS, func(list *netlink.AttributeEncoder) error {
		for _, e := range expressions {
			list.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return expr.Marshal(b.family, e) })
		}
		return nil
	})
	b.add(unix.NFT_MSG_NEWRULE, netlink.Append, rule)
}
