package firewall

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const tableName = "postern"

// The standard priorities of the chains.
const (
	priorityRaw    = -300
	priorityMangle = -150
	priorityNAT    = -100
	priorityFilter = 0
)

// NFTables installs the capture by netlink, in one transaction.
func (c Capture) NFTables() error {
	// Not nftables.Conn, which has each rule acknowledged and echoed. Reading
	// those took longer than the rest of the set-up.
	b := &batch{messages: message(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)}
	for _, f := range c.Families {
		c.addTable(b, f)
	}
	end := message(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)
	fd, err := openNetfilter()
	if err == nil {
		err = cmp.Or(b.err, request(fd, append(b.messages, end...)))
		go unix.Close(fd) // it waits for the kernel to free the transaction
	}
	if err != nil {
		return fmt.Errorf("nftables: %w", err)
	}
	return nil
}

// batch is a transaction, and the family of the table being added to it.
type batch struct {
	messages []byte
	family   byte
	err      error
}

func (b *batch) add(kind, flags uint16, attributes ...[]byte) {
	b.messages = append(b.messages, message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE|flags, b.family, 0, attributes...)...)
}

// chain adds a base chain, and returns a function that appends a rule to it.
func (b *batch) chain(name, kind string, hook uint32, priority int32, policy expr.VerdictKind) func(...[]expr.Any) {
	b.add(unix.NFT_MSG_NEWCHAIN, 0, text(unix.NFTA_CHAIN_TABLE, tableName), text(unix.NFTA_CHAIN_NAME, name),
		attribute(unix.NLA_F_NESTED|unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, hook), number(unix.NFTA_HOOK_PRIORITY, uint32(priority))),
		number(unix.NFTA_CHAIN_POLICY, uint32(policy)), text(unix.NFTA_CHAIN_TYPE, kind))
	return func(parts ...[]expr.Any) {
		var list []byte
		for _, e := range slices.Concat(parts...) {
			data, err := expr.Marshal(b.family, e)
			list, b.err = append(list, attribute(unix.NLA_F_NESTED|unix.NFTA_LIST_ELEM, data)...), cmp.Or(b.err, err)
		}
		b.add(unix.NFT_MSG_NEWRULE, unix.NLM_F_APPEND, text(unix.NFTA_RULE_TABLE, tableName), text(unix.NFTA_RULE_CHAIN, name),
			attribute(unix.NLA_F_NESTED|unix.NFTA_RULE_EXPRESSIONS, list))
	}
}

func (c Capture) addTable(b *batch, f Family) {
	// A table for each family, since a kernel without IPv6 has no inet tables.
	if b.family = unix.NFPROTO_IPV6; f.Own.Is4() {
		b.family = unix.NFPROTO_IPV4
	}
	b.add(unix.NFT_MSG_NEWTABLE, unix.NLM_F_ACK, text(unix.NFTA_TABLE_NAME, tableName))
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

	if c.Untracked {
		untrack := b.chain("untrack", "filter", unix.NF_INET_LOCAL_OUT, priorityRaw, expr.VerdictAccept)
		for _, port := range f.trackedPorts() {
			kind := protocol(unix.IPPROTO_TCP)
			if port.udp {
				kind = protocol(unix.IPPROTO_UDP)
			}
			untrack(kind, fromPort(port.number), accept)
			untrack(kind, toPorts(port.number, port.number), accept)
		}
		for _, p := range f.local() {
			untrack(protocol(unix.IPPROTO_TCP), toPrefix(p), []expr.Any{&expr.Notrack{}})
			untrack(protocol(unix.IPPROTO_UDP), toPrefix(p), []expr.Any{&expr.Notrack{}})
		}
	}

	capture := b.chain("capture", "nat", unix.NF_INET_LOCAL_OUT, priorityNAT, expr.VerdictAccept)
	capture(protocol(unix.IPPROTO_UDP), toPorts(dnsPort, dnsPort), redirect(dnsPort))
	for _, p := range f.local() {
		capture(toPrefix(p), accept)
	}
	var report []expr.Any
	if c.Report {
		report = []expr.Any{&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: logGroup}}
	}
	unlisted := slices.Concat(report, redirect(f.Spare))
	for _, s := range f.of(c.Listed) {
		target := unlisted
		if s.Allowed {
			target = redirect(f.Port)
		}
		capture(protocol(unix.IPPROTO_TCP), toPrefix(s.Prefix), toPorts(s.First, s.Last), target)
	}
	capture(protocol(unix.IPPROTO_TCP), unlisted)

	// A drop in the output hook makes the send fail at once.
	wall := b.chain("wall", "filter", unix.NF_INET_LOCAL_OUT, priorityFilter, expr.VerdictDrop)
	for _, p := range f.local() {
		wall(toPrefix(p), accept)
	}
	if c.Report {
		wall(protocol(unix.IPPROTO_UDP), report)
	}

	spans := f.of(c.Bridged)
	if len(spans) == 0 {
		return
	}
	bridge := b.chain("bridge", "filter", unix.NF_INET_PRE_ROUTING, priorityMangle, expr.VerdictAccept)
	bridge([]expr.Any{&expr.Socket{Key: expr.SocketKeyTransparent, Register: 1}, equals([]byte{0})}, accept)
	for _, s := range spans {
		bridge(protocol(unix.IPPROTO_TCP), toPrefix(s.Prefix), toPorts(s.First, s.Last), []expr.Any{
			&expr.Immediate{Register: 1, Data: f.loopback().AsSlice()},
			&expr.Immediate{Register: 2, Data: bigEndian(f.Bridged)},
			&expr.TProxy{Family: b.family, TableFamily: b.family, RegAddr: 1, RegPort: 2},
		}, accept)
	}
}

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func bigEndian(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func protocol(id byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{id})}
}

func fromPort(port uint16) []expr.Any {
	return []expr.Any{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 2}, equals(bigEndian(port))}
}

func toPorts(first, last uint16) []expr.Any {
	if first == 1 && last == math.MaxUint16 {
		return nil
	}
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: bigEndian(first)},
		&expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: bigEndian(last)},
	}
}

func toPrefix(p netip.Prefix) []expr.Any {
	if p.Bits() == 0 {
		return nil
	}
	offset, size := uint32(24), uint32(16)
	if p.Addr().Is4() {
		offset, size = 16, 4
	}
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen()), Xor: make([]byte, size)},
		equals(p.Addr().AsSlice()),
	}
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: 1, Data: bigEndian(port)}, &expr.Redir{RegisterProtoMin: 1}}
}
