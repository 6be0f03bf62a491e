// Package engine tests postern inside real Docker and podman, and beside them.
package engine
