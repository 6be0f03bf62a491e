package main

import "os"

// Windows passes only the three standard streams on, and has no SIGPIPE.

func inheritedFiles() []*os.File { return nil }

func releaseFiles([]*os.File) {}

func surviveClosedPipes() {}
