// Package child is the init process of a sandbox, and postern's handle on it.
//
// postern starts its own executable again, and this package's init function
// takes that process over before main. It builds the wall, hands the listeners
// back, proves the wall, starts the command, and ends all that the command left
// behind. It also does that when its socket to postern closes, so nothing
// outlives postern.
//
// The package must not import the proxy: what it does not import need not be
// initialised before the takeover.
package child
