package firewall

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The standard priorities of the chains.
const (
	priorityRaw    = -300
	priorityMangle = -150
	priorityNAT    = -100
	priorityFilter = 0
)

// addTable adds the capture's rules for one family.
func (c Capture) addTable(b *batch, f Family) {
	b.table(f)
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
	// A socket of the command's own, which is not transparent, comes before the proxy.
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
	offset := uint32(24) // of the destination address in the IP header
	if p.Addr().Is4() {
		offset = 16
	}
	size := uint32(p.Addr().BitLen() / 8)
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen()), Xor: make([]byte, size)},
		equals(p.Addr().AsSlice()),
	}
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{&expr.Immediate{Register: 1, Data: bigEndian(port)}, &expr.Redir{RegisterProtoMin: 1}}
}
