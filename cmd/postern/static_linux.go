//go:build cgo && !race && !msan && !asan

//go:debug netdns=go

package main

// postern has no C of its own, and "make install" builds without cgo. But where
// a C compiler is installed, "go install" links package net to the C library.
// This file keeps that binary static too. A static C library cannot look names
// up, so Go's resolver is used, and these stubs keep the C one out.

/*
#cgo LDFLAGS: -static

#define ABSENT(name) int name() { return -1; }
ABSENT(getaddrinfo) ABSENT(freeaddrinfo) ABSENT(getnameinfo)
ABSENT(getpwnam_r) ABSENT(getpwuid_r) ABSENT(getgrnam_r) ABSENT(getgrgid_r) ABSENT(getgrouplist)
*/
import "C"
