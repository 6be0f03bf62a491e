package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// hostTable makes room by forgetting quiet hosts, so that a flood of names does
// not hide a large upload that follows it.
type hostTable struct {
	rows   map[string]*Host
	pruned bool
}

// get returns the row of r's host, with r's port and time noted.
func (t *hostTable) get(r *record) *Host {
	name := cleanHost(r.Host)
	host := t.rows[name]
	if host == nil {
		if t.rows == nil {
			t.rows = map[string]*Host{}
		}
		if len(t.rows) == maxHosts {
			t.prune()
		}
		host = &Host{Name: name}
		t.rows[name] = host
	}
	host.First = earliest(host.First, r.Time.Time)
	if at, known := slices.BinarySearch(host.Ports, r.Port); !known && r.Port != 0 && len(host.Ports) < maxPorts {
		host.Ports = slices.Insert(host.Ports, at, r.Port)
	}
	return host
}

// prune keeps a quarter by bytes and a quarter by connections.
func (t *hostTable) prune() {
	t.pruned = true
	rest := slices.SortedFunc(maps.Values(t.rows), func(a, b *Host) int {
		return cmp.Or(cmp.Compare(b.bytes(), a.bytes()), strings.Compare(a.Name, b.Name))
	})[maxHosts/4:]
	slices.SortFunc(rest, busiestFirst)
	for _, host := range rest[maxHosts/4:] {
		delete(t.rows, host.Name)
	}
}

func (h *Host) bytes() int64 { return sum(h.Sent, h.Received) }

func busiestFirst(a, b *Host) int {
	return cmp.Or(cmp.Compare(b.Connections, a.Connections), cmp.Compare(b.bytes(), a.bytes()), strings.Compare(a.Name, b.Name))
}

// sorted returns a copy of the rows.
func (t *hostTable) sorted() []Host {
	rows := make([]Host, len(t.rows))
	for i, host := range slices.SortedFunc(maps.Values(t.rows), busiestFirst) {
		rows[i] = *host
		rows[i].Ports = append([]uint16{}, host.Ports...)
	}
	return rows
}
