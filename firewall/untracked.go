package firewall

// trackedPort is a port that captured traffic is redirected to. Answers from it
// are addressed to the namespace itself, and must be tracked to be translated back.
type trackedPort struct {
	udp    bool
	number uint16
}

func (f Family) trackedPorts() []trackedPort {
	return []trackedPort{{number: f.Port}, {number: f.Spare}, {udp: true, number: dnsPort}}
}
