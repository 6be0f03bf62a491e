// Package sockerr names the errors that sockets return. On Windows those of
// package syscall, such as ECONNREFUSED, exist but never match.
package sockerr
