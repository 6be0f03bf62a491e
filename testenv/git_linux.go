package testenv

import (
	"fmt"
	"net"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
)

// GitOverHTTP serves a repository, whose file README holds "hello from NAME\n",
// on ports 80 and 443. It returns the https URL to clone.
func (o *Origin) GitOverHTTP() string {
	o.t.Helper()
	repo := o.repository()
	o.HTTP(&cgi.Handler{
		Path: Need(o.t, "git"),
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + filepath.Dir(repo), "GIT_HTTP_EXPORT_ALL=1"},
	})
	return "https://" + o.Name + "/" + filepath.Base(repo)
}

// GitOverSSH serves the same repository through OpenSSH's sshd on port 22. It
// returns the URL to clone. Both users can log in, with no key or password, to
// an account that runs only git-upload-pack. The host key is added to
// /etc/ssh/ssh_known_hosts; a test that calls [PrivateMounts] does that first.
func (o *Origin) GitOverSSH() string {
	t := o.t
	t.Helper()
	sshd, repo := Need(t, "sshd"), o.repository()

	keygen := Ordinary.Command(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
	succeed(t, keygen)
	key := filepath.Join(keygen.Dir, "key")
	public, err := os.ReadFile(key + ".pub")
	must(t, err)
	known, err := os.OpenFile("/etc/ssh/ssh_known_hosts", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	must(t, err)
	defer known.Close()
	_, err = fmt.Fprintf(known, "%s %s", o.Name, public)
	must(t, err)

	// In inetd mode the origin accepts, and so records, each connection. As the
	// ordinary user sshd needs no second uid, which the world may not have.
	template := Ordinary.Command(t, sshd, "-i", "-e", "-f", os.DevNull, "-h", key,
		"-o", "PermitEmptyPasswords=yes", "-o", "DisableForwarding=yes", "-o", "ForceCommand=git-upload-pack "+repo)
	o.TCP(22, func(conn *net.TCPConn) {
		socket, err := conn.File()
		if err != nil {
			t.Errorf("testenv: %v", err)
			return
		}
		defer socket.Close()
		cmd := exec.CommandContext(t.Context(), sshd, template.Args[1:]...)
		cmd.Env, cmd.SysProcAttr = template.Env, template.SysProcAttr
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run() // it reports every client's departure as a failure
	})
	return fmt.Sprintf("ssh://%s@%s%s", Ordinary, o.Name, repo)
}

func (o *Origin) repository() string {
	o.t.Helper()
	Need(o.t, "git")
	cmd := Ordinary.Command(o.t, "sh", "-ec",
		`git init -q repo; cd repo; echo "hello from $0" >README; git add README; git commit -qm Greet`, o.Name)
	succeed(o.t, cmd)
	return filepath.Join(cmd.Dir, "repo")
}
