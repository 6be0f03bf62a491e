//go:build linux

package conformance

import (
	"cmp"
	"flag"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

var otherSudo = flag.String("sudo", "", "test the action with this `program`, such as sudo-rs, in place of the system's sudo")

// newSudoJob gives the job a real sudo that refuses -E.
func newSudoJob(t *testing.T) *githubJob {
	testenv.NeedRoot(t)
	program := readFile(t, cmp.Or(*otherSudo, testenv.Need(t, "sudo")))
	j := newGitHubJob(t, testenv.Ordinary)
	testenv.Postern(t)
	testenv.PrivateMounts(t)
	must(t, os.Mkdir("/run/bin", 0o755))
	must(t, unix.Mount("tmpfs", "/run/bin", "tmpfs", 0, "mode=755")) // which honours set-uid
	must(t, os.Chmod(writeFile(t, "/run/bin/sudo", program), 0o755|os.ModeSetuid))
	must(t, os.Chmod(writeFile(t, "/etc/sudoers", j.user.String()+" ALL=(ALL) NOPASSWD: /usr/bin/true, /bin/true, /bin/bash, /usr/bin/id\n"), 0o440))
	writeFile(t, "/etc/pam.d/sudo", "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
	j.env["PATH"] = "/run/bin:" + j.env["PATH"]
	return j
}

func TestActionWithSudo(t *testing.T) {
	t.Parallel()
	allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	outer := testenv.NewProxy(t, testenv.ProxyConfig{User: "me", Password: "hunter2"})
	j := newSudoJob(t)
	j.env["POSTERN_DENY"] = denied.Name
	j.env["POSTERN_SECRET"] = "TOKEN=" + allowed.Name
	j.env["POSTERN_UNSET_ENV"] = "AWS_*"
	j.env["TOKEN"] = "s3cret-token"
	j.env["AWS_KEY"] = "s3cret-key"
	j.env["http_proxy"] = outer.URL
	j.env["LD_LIBRARY_PATH"] = "/my/lib"
	j.env["my-odd.name"] = "a b '\"\n$(id) ${HOME} \\"
	got := j.uses(vars{"sudo": "true", "allow": allowed.Name + " " + denied.Name, "run": `
		id -un; sudo id -un; printenv PATH LD_LIBRARY_PATH my-odd.name; test -n "$TOKEN"
		env | grep -E 'SUDO_|ENTRY_' || true
		grep -rlsE 's3cre[t]-|hunter[2]' "$RUNNER_TEMP" /proc/[0-9]*/{environ,cmdline} || true
		` + curlLine(t, allowed) + "\n" + curlLine(t, denied) + " || exit 5"})
	wantResult(t, got, 5, strings.Join([]string{j.user.String(), "root", j.env["PATH"], "/my/lib", j.env["my-odd.name"], hello(allowed)}, "\n"))
	wantContains(t, strings.Join(outer.Seen(), "\n"), allowed.Name)
	j.wantReported(denied.Name)
	wantUntouched(t, denied)

	j.standIn("sudo", "exit 1")
	if got := j.uses(vars{"sudo": "true", "run": "true"}); got.Status != 125 {
		t.Errorf("without a working sudo: %v", got)
	}
}

func TestActionRunsNothingOfTheJobsAsRoot(t *testing.T) {
	t.Parallel()
	j := newSudoJob(t)
	wantClean(t, j.uses(vars{"sudo": "true"}), "")
	for _, tool := range []string{"sudo", "sort", "sha256sum", "env", "id"} {
		j.standIn(tool, "echo the job gave "+tool+" >&2")
	}
	j.env["BASH_ENV"] = writeFile(t, tempPath(t, "hook"), `echo "hook in ${POSTERN_ACTIVE:-the open}"`)
	wantClean(t, j.run(jobShell, "true"), "hook in netns\n")

	j.standIn("iptables", "exit 1")
	wantFailure(t, j.run(jobShell, "echo started"), "root might run", "iptables")
}

func TestActionRefusesAChangedConfig(t *testing.T) {
	t.Parallel()
	j := newGitHubJob(t, testenv.Ordinary)
	must(t, os.Chmod(writeFile(t, j.workspace+"/postern.yaml", "allow: a.test\n"), 0o666))
	wantClean(t, j.uses(vars{"config": "postern.yaml"}), "")
	wantClean(t, j.run(jobShell, "echo 'audit: true' >>postern.yaml"), "")
	wantFailure(t, j.run(jobShell, "echo started"), "config file has changed")
}
