package srt

import (
	"errors"
	"os"
)

// Windows passes only the three standard streams on.

func checkReadable(*os.File) error { return errors.ErrUnsupported }

func hasInput(*os.File) bool { return false }
