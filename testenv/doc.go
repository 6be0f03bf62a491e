// Package testenv is a private internet for tests and benchmarks on Linux.
//
// [Main] moves the test binary into namespaces of its own, with no link out.
// There it plays the host on which postern runs, with its own /etc, /run and
// /tmp, a root and an ordinary user. A second network namespace behind a veth
// pair plays the internet:
//
//	host                          internet
//	192.0.2.2          ── veth ── 192.0.2.53        DNS, for names under .test
//	2001:db8:ffff::2              203.0.113.0/24    origins and outer proxies
//	                              2001:db8:1::/64
//
// Each test makes its own [Origin] or [Proxy], with a name and addresses that
// no other test has, so tests run in parallel and can still assert that a
// server saw nothing. Whatever a test starts ends with that test.
//
// Where the machine lacks something (namespaces, a program, real root), the
// test is skipped with the reason, or fails if the variable CI is set.
package testenv
