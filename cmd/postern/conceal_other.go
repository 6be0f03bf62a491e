//go:build !linux

package main

import "github.com/postern/postern/sandbox"

func concealCredentials() {}

func concealVariables([]string) {}

func concealSecrets([]sandbox.Secret) {}
