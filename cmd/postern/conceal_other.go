//go:build !linux

package main

func concealCredentials() {}

func concealVariables([]string) {}

func concealSecrets(map[string]string) {}
