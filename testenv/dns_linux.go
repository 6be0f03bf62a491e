package testenv

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// record holds for a name and all names below it.
type record struct {
	addrs    []netip.Addr
	unlisted bool // known to outer proxies only
}

var zone = struct {
	sync.Mutex
	records map[string]record // never shrinks, so its size numbers the names
	queries []string
}{records: map[string]record{}}

// NewName returns a new name under .test that resolves to addrs, as do the names
// below it. With no addresses it does not exist.
func NewName(t testing.TB, addrs ...netip.Addr) string {
	t.Helper()
	needWorld(t)
	return register(record{addrs: addrs})
}

// Lookups returns the names, at or below name, that the DNS server has been
// asked for: one entry for each query.
func Lookups(name string) []string {
	zone.Lock()
	defer zone.Unlock()
	var found []string
	for _, query := range zone.queries {
		if strings.Contains("."+query+".", "."+name+".") { // also with a search domain behind it
			found = append(found, query)
		}
	}
	return found
}

func register(r record) string {
	zone.Lock()
	defer zone.Unlock()
	name := fmt.Sprintf("site%d.test", len(zone.records)+1)
	zone.records[name] = r
	return name
}

func resolve(name string) record {
	zone.Lock()
	defer zone.Unlock()
	labels := strings.Split(canonical(name), ".")
	return zone.records[strings.Join(labels[max(0, len(labels)-2):], ".")]
}

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// startDNS serves the zone over UDP and TCP for as long as the process lives.
func startDNS() error {
	return inInternet(func() error {
		addr := netip.AddrPortFrom(dnsAddr, 53).String()
		datagrams, err := net.ListenPacket("udp", addr)
		if err != nil {
			return err
		}
		streams, err := net.Listen("tcp", addr)
		if err != nil {
			return err
		}
		go serveDNSDatagrams(datagrams)
		go serveDNSStreams(streams)
		return nil
	})
}

func serveDNSDatagrams(conn net.PacketConn) {
	query := make([]byte, 4096)
	for {
		n, from, err := conn.ReadFrom(query)
		if err != nil {
			return
		}
		if reply, err := answer(query[:n]); err == nil {
			_, _ = conn.WriteTo(reply, from)
		}
	}
}

func serveDNSStreams(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for answerOnStream(conn) == nil {
			}
		}()
	}
}

func answerOnStream(conn net.Conn) error {
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return err
	}
	reply, err := answer(query)
	if err != nil {
		return err
	}
	_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err
}

func answer(query []byte) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	zone.Lock()
	zone.queries = append(zone.queries, canonical(question.Name.String()))
	zone.Unlock()

	reply := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: header.ID, Response: true, Authoritative: true,
			RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{question},
	}
	found := resolve(question.Name.String())
	if found.unlisted || len(found.addrs) == 0 {
		reply.RCode = dnsmessage.RCodeNameError
		return reply.Pack()
	}
	for _, addr := range found.addrs {
		resource := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 60}}
		switch {
		case question.Type == dnsmessage.TypeA && addr.Is4():
			resource.Body = &dnsmessage.AResource{A: addr.As4()}
		case question.Type == dnsmessage.TypeAAAA && addr.Is6():
			resource.Body = &dnsmessage.AAAAResource{AAAA: addr.As16()}
		default:
			continue
		}
		reply.Answers = append(reply.Answers, resource)
	}
	return reply.Pack()
}
