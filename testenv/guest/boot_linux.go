package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// payloadDir is where a guest finds what was made for this one boot.
const payloadDir = "/payload"

// A share is a directory of the machine, and its place in the guest.
type share struct{ from, to string }

// A boot is one life of a guest.
type boot struct {
	emulator   emulator
	image      image
	kernelArgs []string
	shares     []share // parents first
	payload    string  // the directory that appears as payloadDir
	dir        string
	env, argv  []string
}

// lastWords start the line in which the guest gives its command's exit status.
const lastWords = "the guest's command ended with status "

// mainScript does what systemd and udev would, and then runs the command. That
// writes to a pipe, since a terminal would change how programs behave.
const mainScript = `export PATH=/usr/sbin:/usr/bin HOME=/root
mount --make-rshared /
modprobe tun && chmod 666 /dev/net/tun
echo "Linux $(uname -rm), with $(cat /sys/kernel/security/lsm)"
{ cd %s && env %s; printf '\n%%s%%d\n' %s $?; } </dev/null 2>&1 | cat
exec sleep infinity
`

// run passes on each line of the console, and returns the command's exit status.
func (b boot) run(ctx context.Context, onLine func(string)) (int, error) {
	if err := b.writeScripts(); err != nil {
		return 0, err
	}
	ctx, powerOff := context.WithCancel(ctx)
	defer powerOff()
	qemu := command(ctx, b.emulator.program, b.qemuArgs()...)
	console, err := qemu.StdoutPipe()
	if err != nil {
		return 0, err
	}
	qemu.Stderr = qemu.Stdout
	if err := qemu.Start(); err != nil {
		return 0, err
	}
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			onLine(line)
			return 0, errors.Join(errors.New("the guest stopped before its command ended"), qemu.Wait(), ctx.Err())
		}
		line = strings.TrimRight(line, "\r\n")
		if status, ended := strings.CutPrefix(line, lastWords); ended {
			powerOff()
			_ = qemu.Wait() // it was killed
			return strconv.Atoi(status)
		}
		onLine(line)
	}
}

func (b boot) writeScripts() error {
	var shares strings.Builder
	for i, s := range b.shares {
		fmt.Fprintln(&shares, shareTag(i), s.to)
	}
	script := fmt.Sprintf(mainScript, quote(b.dir), quote(b.env...)+" "+quote(b.argv...), quote(lastWords))
	return errors.Join(
		os.WriteFile(filepath.Join(b.payload, "shares"), []byte(shares.String()), 0o644),
		os.WriteFile(filepath.Join(b.payload, "main"), []byte(script), 0o644),
	)
}

// quickKernel switches off what is slow under emulation, and is nothing to postern.
var quickKernel = []string{
	"norandmaps", // QEMU translates a program anew for each address that it is loaded at
	"transparent_hugepage=never", "init_on_alloc=0", "mitigations=off", "cryptomgr.notests",
}

func (b boot) qemuArgs() []string {
	kernelArgs := slices.Concat([]string{mark, "console=" + b.emulator.console, "loglevel=1", "panic=-1"}, quickKernel, b.kernelArgs)
	args := []string{
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-machine", b.emulator.machine, "-cpu", b.emulator.cpu, "-smp", "1", "-m", "3G",
		"-accel", "tcg", "-icount", "shift=0", // an instruction takes a nanosecond
		"-kernel", b.image.path("vmlinuz"), "-initrd", b.image.path("initrd"), "-append", strings.Join(kernelArgs, " "),
		"-virtfs", export("payload", b.payload),
	}
	for i, s := range b.shares {
		args = append(args, "-virtfs", export(shareTag(i), s.from))
	}
	return args
}

func shareTag(i int) string { return "share" + strconv.Itoa(i) }

func export(tag, dir string) string {
	return "local,readonly=on,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + strings.ReplaceAll(dir, ",", ",,")
}

// quote returns the words as a shell must be given them.
func quote(words ...string) string {
	var quoted []string
	for _, word := range words {
		quoted = append(quoted, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(quoted, " ")
}
