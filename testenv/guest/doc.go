// Package guest runs a package's tests under one of Debian's kernels, in QEMU.
//
// A guest has one emulated processor, no network device and no disk. It sees a
// few of the machine's directories read-only, each under an overlay in memory,
// so a test may change anything there: files, sysctls, modules and AppArmor
// profiles. Its clock counts instructions, so that a timeout inside means the
// same on a busy machine as on an idle one.
//
// The kernel and a few programs come from the machine's apt sources, which must
// be those of Debian 12. They are unpacked, never installed, into postern/guests
// in the user's cache directory. Remove that to get newer packages.
package guest
