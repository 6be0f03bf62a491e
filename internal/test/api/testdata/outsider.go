//go:build linux

// This program is compiled and never run. It uses the release's API where that
// mentions internal types, which an outsider can use but cannot import.
package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/proxy"
)

// An outsider's own type can be an event.
type note struct{}

func (note) Kind() string { return "note" }

func report(e proxy.Event) {
	switch e := e.(type) {
	case proxy.Decision:
		fmt.Println(e.Verdict == "deny", string(e.Via), e.Dest(), e.Explain())
	case proxy.Close:
		fmt.Println(e.Sent+e.Received+e.Millis, e.Dest())
	}
}

// serve gets the type of an intent by inference, since it cannot name it.
func serve[Intent any](start func(*net.TCPListener, func(*net.TCPConn) (Intent, bool)), refuses func(Intent) bool) {
	var intent Intent
	start(nil, func(*net.TCPConn) (Intent, bool) { return intent, refuses(intent) })
}

func main() {
	server, _ := proxy.New(proxy.Options{
		Report: report,
		Ask:    func(_ context.Context, _ allowlist.Dest, d proxy.Decision) bool { return d.Via == "connect" },
	})
	report(note{})
	report(proxy.Decision{Verdict: "deny", Host: "a.test", Port: 443, Via: "http", Rule: "", Reason: "", Needs: "", Method: "", Path: "", UDP: false})
	report(proxy.Close{Host: "a.test", Port: 443, Sent: 1, Received: 1, Millis: 1, Error: "", Outer: false, Notable: false})

	diverted := server.Diverted()
	serve(diverted.Serve, diverted.Refuses)
	diverted.Refuses(struct {
		To    netip.AddrPort
		Names []string
		Door  bool
	}{})
}
