//go:build !linux

package main

func concealCredentials() {}
