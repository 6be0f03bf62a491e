package namespace

import (
	"fmt"
	"testing"

	"github.com/postern/postern/allowlist"
)

func TestBridgesOf(t *testing.T) {
	for text, want := range map[string]string{
		"example.test":        "[] and 0 wide",
		"localhost:5432":      "[127.0.0.1:5432 [::1]:5432] and 0 wide",
		"127.0.0.2:80-81":     "[127.0.0.2:80 127.0.0.2:81] and 0 wide",
		"127.0.0.1:1000-1128": "[] and 1 wide",
		"127.0.0.0/24:80":     "[] and 1 wide",
	} {
		rule, err := allowlist.ParseRule(text)
		if err != nil {
			t.Fatal(err)
		}
		bridges, wide := bridgesOf(allowlist.New(allowlist.Options{Allow: []allowlist.Rule{rule}}))
		if got := fmt.Sprintf("%v and %d wide", bridges, len(wide)); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
