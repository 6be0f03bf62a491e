//go:build !linux

package supervised

import (
	"context"

	"github.com/postern/postern/internal/backend"
)

func build(context.Context, *backend.Spec) (backend.Wall, error) { return backend.Unsupported() }
