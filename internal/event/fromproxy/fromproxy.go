// Package fromproxy turns the public events of package proxy into the journal's.
//
// The two sets of types have the same fields, which the conversions make the
// compiler check. They cannot be one: the public ones must be declared in proxy
// for its documentation to show them, and package event, which the init process
// imports, must not run proxy's initialisers.
package fromproxy

import (
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/proxy"
)

// Event returns e as the journal's subscribers know it.
func Event(e proxy.Event) event.Event {
	switch e := e.(type) {
	case proxy.Decision:
		return event.Decision(e)
	case proxy.Close:
		return event.Close(e)
	}
	return e
}
