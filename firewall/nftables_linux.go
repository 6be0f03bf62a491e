package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// NFTables installs the capture by netlink, in one transaction.
func (c Capture) NFTables() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	for _, f := range c.Families {
		c.addTable(conn, f)
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("nftables: %w", firstErrno(err))
	}
	return nil
}

// firstErrno drops the errors of the messages that followed a failed one.
func firstErrno(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

func (c Capture) addTable(conn *nftables.Conn, f Family) {
	// A table for each family, since a kernel without IPv6 has no inet tables.
	table := &nftables.Table{Name: "postern", Family: nftables.TableFamilyIPv6}
	if f.Own.Is4() {
		table.Family = nftables.TableFamilyIPv4
	}
	conn.AddTable(table)
	chain := func(chain nftables.Chain) func(...[]expr.Any) {
		chain.Table = table
		conn.AddChain(&chain)
		return func(parts ...[]expr.Any) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: &chain, Exprs: slices.Concat(parts...)})
		}
	}
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

	capture := chain(nftables.Chain{
		Name: "capture", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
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
	wall := chain(nftables.Chain{
		Name: "wall", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
		Policy: new(nftables.ChainPolicyDrop),
	})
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
	bridge := chain(nftables.Chain{
		Name: "bridge", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	bridge([]expr.Any{&expr.Socket{Key: expr.SocketKeyTransparent, Register: 1}, equals([]byte{0})}, accept)
	for _, s := range spans {
		bridge(protocol(unix.IPPROTO_TCP), toPrefix(s.Prefix), toPorts(s.First, s.Last), []expr.Any{
			&expr.Immediate{Register: 1, Data: f.loopback().AsSlice()},
			&expr.Immediate{Register: 2, Data: bigEndian(f.Bridged)},
			&expr.TProxy{Family: byte(table.Family), TableFamily: byte(table.Family), RegAddr: 1, RegPort: 2},
		}, accept)
	}
}

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func bigEndian(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func protocol(number byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{number})}
}

func toPorts(first, last uint16) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: bigEndian(first)},
		&expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: bigEndian(last)},
	}
}

func toPrefix(p netip.Prefix) []expr.Any {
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
