// Package guest runs a package's tests under one of Debian's kernels, in QEMU.
//
// A guest has one emulated processor, no network device and no disk. It sees a
// few of the machine's directories read-only, each under an overlay in memory,
// so a test may change anything there: files, sysctls, modules and AppArmor
// profiles. Its clock counts instructions, so that neither emulation nor a busy
// machine uses up a timeout inside. Only waits, as for those directories, take real time.
//
// The kernel and a few programs come from the machine's apt sources, which must
// be those of Debian 12. They are unpacked, never installed, into postern/guests
// in the user's cache directory. Remove that to get newer packages.
package guest
