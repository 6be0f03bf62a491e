// Package conformance holds the black-box tests of the postern
// binary. They run inside [github.com/postern/postern/testenv], once for
// each enforcing mode and each user, and know nothing of postern's code.
//
// A test of a refusal also shows that the command ran and that the destination
// saw nothing. Deadlines only turn hangs into failures; nothing asserts a time.
package conformance
