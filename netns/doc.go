// Package netns makes the namespaces that confine a command on Linux, their
// link, and the files that point their resolver at postern. The rules inside are
// package firewall's.
//
// It is for postern's own init process and the code that starts it, and not for
// outside programs, which use package sandbox. Its functions rely on being called
// in a certain order and in a namespace that is new.
package netns
