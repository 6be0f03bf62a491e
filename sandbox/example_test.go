//go:build linux

package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postern/postern/sandbox"
)

func Example() {
	cmd := sandbox.Command(context.Background(), "sh", "-c", "getent hosts denied.test || echo no such host")
	cmd.Policy.Allow = []string{"allowed.test"}
	cmd.Stdout, cmd.Messages = os.Stdout, os.Stderr

	result, err := cmd.Run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("enforced:", result.Mode.Enforced(), "- denied something:", result.Denied > 0)
	// Output:
	// no such host
	// enforced: true - denied something: true
}
