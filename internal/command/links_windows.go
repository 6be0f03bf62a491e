package command

import "os"

// hasOtherNames matters only where a file can be covered.
func hasOtherNames(os.FileInfo) bool { return false }
