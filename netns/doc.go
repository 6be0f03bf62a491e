// Package netns makes the namespaces that confine a command on Linux, their
// link, and the files that point their resolver at postern. The rules inside are
// package firewall's. Programs use it through package sandbox.
package netns
