//go:build linux

package conformance

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestGpgLeavesTheHostsAgentAlone(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		testenv.Need(t, "gpg-agent")
		home := s.user.Command(t, "true").Dir + "/.gnupg"
		inHome := func(cmd *exec.Cmd) testenv.Result { return testenv.Run(t, withEnv(cmd, "GNUPGHOME="+home)) }
		onHost := func(script string) testenv.Result { return inHome(s.user.Command(t, "sh", "-ec", script)) }
		const agentPID = "gpg-connect-agent --no-autostart 'GETINFO pid' /bye"

		t.Cleanup(func() { onHost("gpgconf --kill gpg-agent") })
		before := onHost(`mkdir -m 700 "$GNUPGHOME"; gpg -q --batch --passphrase '' --quick-generate-key me@postern.test ed25519; ` + agentPID)
		wantContains(t, before.Stdout, "D ")

		// gpg would wait five seconds for the agent that it starts. This starts it as gpg does.
		got := inHome(s.command(t, nil, "sh", "-c", "gpg-agent --use-standard-socket --daemon; echo ran $?"))
		wantResult(t, got, 0, "ran 2\n")
		if !s.hasNamespace() {
			wantContains(t, got.Stderr, "--allow-socket "+home+"/S.gpg-agent")
		}
		wantResult(t, onHost(agentPID), 0, before.Stdout)

		signed := inHome(s.command(t, []string{"--allow-socket", home + "/S.gpg-agent"}, "sh", "-c", "echo text | gpg --clearsign"))
		wantContains(t, signed.Stdout, "BEGIN PGP SIGNATURE")
	})
}

// replaceSocket tries to clear a socket's name as a server does, by its whole path and by its last part.
const replaceSocket = `
import os, sys
os.chdir(os.path.dirname(sys.argv[1]))
for path in sys.argv[1], os.path.basename(sys.argv[1]):
    try:
        os.unlink(path)
        print("done")
    except OSError as e:
        print(e.strerror)
`

func TestAHiddenSocketCannotBeReplaced(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		path := tempPath(t, "server.sock")
		server := listenUnix(t, path)
		const busy = "Device or resource busy\n"
		wantResult(t, s.run(t, nil, "python3", "-c", replaceSocket, path), 0, busy+busy)
		wantNoCaller(t, server)
		conn, err := net.Dial("unix", path)
		must(t, err)
		conn.Close()
	})
}

func TestAStaleSocketCanBeReplaced(t *testing.T) {
	eachUser(t, "seccomp", func(t *testing.T, s setup) {
		testenv.PrivateMounts(t)
		const path = "/run/app/stale.sock"
		stale := listenUnix(t, path).(*net.UnixListener)
		stale.SetUnlinkOnClose(false)
		stale.Close()
		must(t, os.Chmod("/run/app", 0o777))
		wantClean(t, s.run(t, nil, "python3", "-c", "import os, sys; os.unlink(sys.argv[1]); print('gone')", path), "gone\n")
	})
}

// capablePostern returns a copy of postern that gains a capability when it starts.
func capablePostern(t *testing.T, capability string) string {
	t.Helper()
	testenv.NeedRoot(t)
	path := tempPath(t, "postern")
	script := `cp "$0" "$1" && setcap "$2+ep" "$1"`
	testenv.Need(t, "setcap")
	wantResult(t, testenv.Run(t, testenv.Root.Command(t, "sh", "-c", script, testenv.Postern(t), path, capability)), 0, "")
	return path
}

func TestFileCapabilitiesAreNotLentToWhoeverStartsAHelper(t *testing.T) {
	t.Parallel()
	binary := capablePostern(t, "cap_dac_override")
	roots := writeFile(t, tempPath(t, "closed/roots/file"), "kept")
	dir := roots[:len(roots)-len("/file")]
	for _, name := range []string{"sandbox-janitor", "sandbox-init", "sandbox-launcher"} {
		cmd := withEnv(testenv.Ordinary.Command(t, binary, dir), "_POSTERN_CHILD=0 false false false")
		cmd.Args[0] = name
		wantFailure(t, testenv.Run(t, cmd), "gains privileges")
	}
	// Under no_new_privs it acts, and has gained nothing.
	testenv.Need(t, "setpriv")
	cmd := testenv.Ordinary.Command(t, "setpriv", "--no-new-privs", "bash", "-c", `exec -a sandbox-janitor "$0" "$1"`, binary, dir)
	wantResult(t, testenv.Run(t, withEnv(cmd, "_POSTERN_CHILD=janitor")), 0, "")
	if readFile(t, roots) != "kept" {
		t.Error("root's file was changed")
	}
}

func TestAProgramWithFileCapabilitiesCanStillConfine(t *testing.T) {
	t.Parallel()
	allowed, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
	const script = `grep CapPrm /proc/self/status; curl -s "https://$0"; curl -s --noproxy '*' "https://$1" || echo refused`
	cmd := testenv.Ordinary.Command(t, capablePostern(t, "cap_net_bind_service"),
		"run", "--allow", allowed.Name, "--", "sh", "-c", script, allowed.Name, denied.Name)
	wantResult(t, testenv.Run(t, cmd), 0, "CapPrm:\t0000000000000000\n"+hello(allowed)+"refused\n")
	wantUnknown(t, denied)
}
