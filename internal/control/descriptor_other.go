//go:build unix && !linux

package control

const descriptorDir = "/dev/fd"

// isNamedPipe need not know where no mode confines the command.
func isNamedPipe(int) bool { return false }
