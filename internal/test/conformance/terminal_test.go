//go:build linux

package conformance

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// onTerminal starts cmd as the leader of a session on a new terminal.
func onTerminal(t *testing.T, cmd *exec.Cmd) *dialogue {
	t.Helper()
	blocking, tty, err := pty.Open()
	must(t, err)
	defer blocking.Close()
	defer tty.Close()
	// Deadlines work only on a file that was non-blocking when it was made.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	must(t, err)
	must(t, unix.SetNonblock(fd, true))
	master := os.NewFile(uintptr(fd), "terminal")
	t.Cleanup(func() { master.Close() })

	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	wait := testenv.Start(t, withEnv(cmd, "TERM=dumb"))
	return &dialogue{t: t, process: cmd.Process, wait: wait, input: master, output: master}
}

func (d *dialogue) resize(rows, columns uint16) {
	d.t.Helper()
	raw, err := d.input.SyscallConn()
	must(d.t, err)
	must(d.t, raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	}))
	must(d.t, err)
}

// loginShell is an interactive shell at its prompt, outside postern.
func loginShell(t *testing.T, s setup) *dialogue {
	t.Helper()
	d := onTerminal(t, withEnv(s.user.Command(t, "bash", "--norc", "--noediting", "-i"), "PS1=login> "))
	d.expect("login> ")
	return d
}

func commandLine(argv []string) string { return strings.Join(argv, " ") + "\n" }

func TestCtrlCThatTheCommandSurvives(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		d := onTerminal(t, s.command(t, allow(o.Name), probe(t), "converse"))
		d.expect("listening")
		const presses = 3
		for range presses {
			d.say(ctrlC)
			d.expect("caught SIGINT")
			d.say("get https://" + o.Name + "\n")
			d.expect("hello from " + o.Name)
		}
		d.say("exit 9\n")
		if got := d.end(); got.Status != 9 || strings.Count(got.Stdout, "caught SIGINT") != presses {
			t.Errorf("want one signal for each of %d presses and exit status 9, got %v", presses, got)
		}
	})
}

func TestCtrlCThatEndsTheCommand(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		d := onTerminal(t, s.command(t, nil, "cat", "-n"))
		d.say("line\n")
		d.expect("1\tline")
		d.say(ctrlC)
		if got := d.end(); got.Signal != unix.SIGINT {
			t.Error(got)
		}
	})
}

// suspendAndResume does so to the probe in the foreground of a shell, and ends it.
func (d *dialogue) suspendAndResume(prompt string, o *testenv.Origin) {
	d.t.Helper()
	d.expect("listening")
	for range 2 {
		d.say(ctrlZ)
		d.expect("Stopped")
		d.expect(prompt)
		d.say("echo $((6 * 7)); fg\n")
		d.expect("42")
		d.expect("caught SIGCONT")
		d.say("get https://" + o.Name + "\n")
		d.expect("hello from " + o.Name)
	}
	d.say("exit 9\n")
	d.expect(prompt)
	d.say("echo status $?\n")
	d.expect("status 9")
}

func TestCtrlZThenFg(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		d := loginShell(t, s)
		d.say(commandLine(s.argv(t, allow(o.Name), probe(t), "converse")))
		d.suspendAndResume("login> ", o)
	})
}

func TestBackgroundRunLeavesTheTerminalAlone(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		d := loginShell(t, s)
		d.say(commandLine(append(s.argv(t, nil, "sh -c 'exit 9'"), `& wait $!; echo "status $?"; read line; echo "read $line"`)))
		d.expect("status 9")
		d.say("this\n")
		d.expect("read this")
	})
}

func TestResizedTerminal(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		d := onTerminal(t, s.command(t, nil, probe(t), "converse"))
		d.expect("listening")
		d.resize(33, 111)
		d.expect("caught SIGWINCH")
		d.say("size\n")
		d.expect("33 rows, 111 columns")
	})
}

// The caller is a script, which unlike an interactive shell does not take the
// terminal back by itself.
func TestInteractiveShell(t *testing.T) {
	const caller = `"$@"; echo "shell ended with $?"; read line; echo "caller read $line"`
	each(t, func(t *testing.T, s setup) {
		for _, shell := range [][]string{{"dash", "-i"}, {"bash", "--norc", "--noediting", "-i"}} {
			t.Run(shell[0], func(t *testing.T) {
				testenv.Need(t, shell[0])
				o := testenv.NewOrigin(t).HTTP(nil)
				argv := s.argv(t, allow(o.Name), append([]string{"env", "PS1=inside> "}, shell...)...)
				d := onTerminal(t, s.user.Command(t, "sh", append([]string{"-c", caller, "sh"}, argv...)...))
				d.expect("inside> ")
				d.say(probe(t) + " converse\n")
				d.suspendAndResume("inside> ", o)
				d.say("exit 0\n")
				d.expect("shell ended with 0")
				d.say("this\n")
				d.expect("caller read this")
				wantAbsent(t, d.end().Stdout, "job control", "process group", "postern:")
			})
		}
	})
}

func TestCommandCannotTypeIntoTheTerminal(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		got := onTerminal(t, s.command(t, nil, probe(t), "try", "tiocsti")).end()
		if got.Status != 0 || got.Stdout == "" || strings.Contains(got.Stdout, "done") {
			t.Error(got)
		}
	})
}
