//go:build !linux

package main

func concealCredentials() {}

func concealVariables([]string) {}
