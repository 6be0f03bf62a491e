// Package guest tests postern on Debian's kernels, in QEMU. It needs the build
// tag real:
//
//	go test -tags real -v -timeout 0 ./internal/test/real/guest
//
// The tests in inside/ run on each kernel, and a part of the conformance suite on
// Linux 6.1. The variable GUEST_CONFORMANCE chooses another part, as the flag -run
// would: "." is all of it.
package guest
