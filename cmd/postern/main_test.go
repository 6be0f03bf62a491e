package main

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"postern": main}) }

// The scripts need no namespace and open no connection. What does is in
// internal/test/conformance.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: map[string]func(*testscript.TestScript, bool, []string){
		// status N PROGRAM [ARG...] runs the program and demands its exit status.
		"status": func(ts *testscript.TestScript, _ bool, args []string) {
			if got := statusOf(ts.Exec(args[1], args[2:]...)); strconv.Itoa(got) != args[0] {
				ts.Fatalf("exit status %d, want %s", got, args[0])
			}
		},
	}})
}

func statusOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		return -1
	}
	return 0
}

func TestCheckAnswersTheRulesTable(t *testing.T) {
	table, err := os.ReadFile("../../allowlist/testdata/rules.tsv")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range strings.Split(strings.TrimSuffix(string(table), "\n"), "\n")[1:] {
		f := strings.Split(row, "\t")
		args := []string{"check", f[2]}
		for i, flag := range []string{"--allow", "--deny"} {
			if f[i] != "" {
				args = append(args, flag, f[i])
			}
		}
		cmd := exec.Command("postern", args...)
		cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
		out, err := cmd.CombinedOutput()
		want := map[string]int{"allow": 0, "deny": exitNo, "error": exitFailed}[f[3]]
		if statusOf(err) != want || want != exitFailed && !strings.HasPrefix(string(out), f[3]+" ") {
			t.Errorf("%q: %v: %s", row, err, out)
		}
	}
}
