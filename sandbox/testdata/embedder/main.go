package main

import (
	"context"
	"log"
	"os"

	"github.com/postern/postern/sandbox"
)

// Usage: embedder HOST SCRIPT
func main() {
	cmd := sandbox.Command(context.Background(), "sh", "-c", os.Args[2])
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Policy.Allow = []string{os.Args[1]}
	cmd.Files.Profile = sandbox.Workspace
	cmd.OnEvent = func(e sandbox.Event) {
		if e.Decision == "deny" {
			log.Printf("blocked %q; the rule %q would allow it", e.Host, e.Needs)
		}
	}

	result, err := cmd.Run()
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("ran in mode %s", result.Mode)
}
