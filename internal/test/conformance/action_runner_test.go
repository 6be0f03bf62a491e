//go:build linux

package conformance

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/testenv"
)

type vars = map[string]string

type actionFile struct {
	Inputs map[string]struct{ Default string }
	Runs   struct{ Steps []actionStep }
}

type actionStep struct {
	ID, If, Shell, Run string
	Dir                string `yaml:"working-directory"`
	Env                vars
}

// A githubJob plays as much of GitHub's runner as the action relies on.
type githubJob struct {
	t                       *testing.T
	user                    testenv.User
	action, workspace, temp string
	env                     vars // GITHUB_ENV and GITHUB_PATH change it
	summary                 string
	execute                 func(actionStep, *exec.Cmd) testenv.Result
}

func newGitHubJob(t *testing.T, user testenv.User) *githubJob {
	// The copy is readable by both users, and no path may rely on having no space.
	checkout := tempPath(t, "the action")
	must(t, os.CopyFS(checkout+"/contrib", os.DirFS("../../../contrib")))
	j := &githubJob{
		t: t, user: user, action: checkout + "/contrib/github-action",
		workspace: testenv.TempDir(t), temp: tempPath(t, "runner's $temp"),
		env:     vars{"PATH": "/usr/bin:/bin:/usr/local/bin:/usr/sbin"},
		execute: func(_ actionStep, cmd *exec.Cmd) testenv.Result { return testenv.Run(t, cmd) },
	}
	must(t, os.Mkdir(j.temp, 0o777))
	must(t, os.Chmod(j.temp, 0o777))
	return j
}

func readYAML[T any](t *testing.T, path string) (value T) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(readFile(t, path)), &value))
	return value
}

// standIn puts a shell script first on the job's PATH.
func (j *githubJob) standIn(name, script string) {
	path := writeFile(j.t, tempPath(j.t, name), "#!/bin/sh\n"+script+"\n")
	must(j.t, os.Chmod(path, 0o755))
	j.env["PATH"] = filepath.Dir(path) + ":" + j.env["PATH"]
}

// uses runs the action's steps, and returns all their output with the first failure's status.
func (j *githubJob) uses(with vars) (all testenv.Result) {
	j.t.Helper()
	action := readYAML[actionFile](j.t, j.action+"/action.yml")
	context := vars{}
	for name, input := range action.Inputs {
		context["inputs."+name] = input.Default
	}
	context["inputs.binary"] = testenv.Postern(j.t)
	for name, value := range with {
		if _, ok := action.Inputs[name]; !ok {
			j.t.Fatalf("the action has no input %s", name)
		}
		context["inputs."+name] = value
	}
	expand := func(text string) string {
		return regexp.MustCompile(`\$\{\{.*?\}\}`).ReplaceAllStringFunc(text, func(expression string) string {
			return context[strings.Trim(expression, "${ }")]
		})
	}
	for _, step := range action.Runs.Steps {
		if strings.Contains(step.Run, "${{") {
			j.t.Fatalf("step %s has an expression in its script", step.ID)
		}
		condition, always := strings.CutPrefix(step.If, "always() && ")
		needs, understood := strings.CutSuffix(condition, " != ''")
		if condition != "" && !understood {
			j.t.Fatalf("cannot evaluate %q", step.If)
		}
		if all.Status != 0 && !always || needs != "" && context[needs] == "" {
			continue
		}
		step.Dir = expand(step.Dir)
		for name, value := range step.Env {
			step.Env[name] = expand(value)
		}
		got, outputs := j.step(step)
		for name, value := range outputs {
			context["steps."+step.ID+".outputs."+name] = value
		}
		all.Stdout += got.Stdout
		all.Stderr += got.Stderr
		if all.Status == 0 {
			all.Status, all.Signal = got.Status, got.Signal
		}
	}
	return all
}

func (j *githubJob) run(shell, script string) testenv.Result {
	j.t.Helper()
	got, _ := j.step(actionStep{Shell: shell, Run: script})
	return got
}

func (j *githubJob) step(step actionStep) (got testenv.Result, outputs vars) {
	t := j.t
	t.Helper()
	files := testenv.TempDir(t)
	if step.Shell == "bash" {
		step.Shell = "bash --noprofile --norc -e -o pipefail {0}"
	}
	// env finds the shell on the job's PATH, and adds no process.
	argv := strings.Fields(strings.Replace(step.Shell, "{0}", writeFile(t, files+"/script", step.Run), 1))
	cmd := j.user.Command(t, "env", argv...)
	cmd.Dir = filepath.Join(j.workspace, step.Dir)
	env := vars{"GITHUB_ACTION_PATH": j.action, "RUNNER_TEMP": j.temp}
	for _, name := range []string{"GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"} {
		env[name] = writeFile(t, files+"/"+name, "")
		must(t, os.Chmod(env[name], 0o666))
	}
	maps.Copy(env, j.env)
	maps.Copy(env, step.Env)
	for name, value := range env {
		withEnv(cmd, name+"="+value)
	}
	got = j.execute(step, cmd)

	assignments := func(file string) vars {
		found := vars{}
		for line := range strings.Lines(readFile(t, env[file])) {
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
			found[name] = value
		}
		return found
	}
	maps.Copy(j.env, assignments("GITHUB_ENV"))
	for line := range strings.Lines(readFile(t, env["GITHUB_PATH"])) {
		j.env["PATH"] = strings.TrimSuffix(line, "\n") + ":" + j.env["PATH"]
	}
	j.summary += readFile(t, env["GITHUB_STEP_SUMMARY"])
	return got, assignments("GITHUB_OUTPUT")
}
