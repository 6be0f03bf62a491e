package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	worldDir  = "/tmp/testenv"
	binDir    = worldDir + "/bin"
	tunDevice = "/dev/net/tun"
)

// etcFiles replace the machine's. The empty ones would lead clients to the
// machine's own registries and proxies.
var etcFiles = map[string]string{
	"resolv.conf":   "nameserver " + dnsAddr.String() + "\n",
	"hosts":         "127.0.0.1 localhost\n::1 localhost\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
	"passwd": "root:x:0:0::/root:/bin/sh\n" +
		fmt.Sprintf("%s::%d:%[2]d::/tmp:/bin/sh\n", Ordinary, Ordinary) + // no password, for GitOverSSH
		"nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
	"group":     fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", Ordinary, Ordinary),
	"gitconfig": "[safe]\ndirectory = *\n[user]\nname = Test\nemail = test@example.test\n",
	"npmrc":     "",
	"pip.conf":  "",

	"ssh/ssh_config":           "Include /etc/ssh/ssh_config.d/*.conf\n",
	"ssh/ssh_config.d/.exists": "",
}

// mountWorld gives the host its own files. Everything is on tmpfs, so nothing
// outlives the mount namespace.
func mountWorld() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a test world", stageVar)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	unix.Umask(0o022)
	if err := errors.Join(cover("/tmp", "1777"), cover("/run", "755"), copyEtc(), os.MkdirAll(binDir, 0o755)); err != nil {
		return err
	}
	if err := os.RemoveAll("/etc/ssh"); err != nil {
		return err
	}
	for name, text := range etcFiles {
		if err := replaceFile(filepath.Join("/etc", name), []byte(text)); err != nil {
			return err
		}
	}
	return makeTun()
}

// PrivateMounts gives the calling test its own mount namespace, with a copy of
// /etc and an empty /run, to change as it likes. The namespace belongs to the
// test's goroutine: it holds for the files that goroutine opens and the
// commands it starts, and not for subtests.
func PrivateMounts(t testing.TB) {
	t.Helper()
	needWorld(t)
	runtime.LockOSThread() // never unlocked, so the thread ends with the test
	must(t, unix.Unshare(unix.CLONE_NEWNS))
	must(t, copyEtc())
	must(t, cover("/run", "755"))
}

// TempDir is like t.TempDir, but both users can write to it, and its path is
// short enough for sockets.
func TempDir(t testing.TB) string {
	t.Helper()
	needWorld(t)
	dir, err := os.MkdirTemp(worldDir, "")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}

// cover mounts an empty file system on dir. The entries that hold the test
// binary, its sources or the Go tools stay visible.
func cover(dir, mode string) error {
	old, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer old.Close()
	entries := regexp.MustCompile(`(?m)(?:^|[=:])`+dir+`/([^/:\n]+)`).FindAllStringSubmatch(pathsInUse(), -1)
	if err := mount("tmpfs", dir, "tmpfs", 0, "mode="+mode); err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := filepath.Join(fdPath(old), entry[1]), filepath.Join(dir, entry[1])
		if info, err := os.Stat(from); err != nil || !info.IsDir() || os.Mkdir(to, 0o755) != nil {
			continue // absent, or bound already
		}
		if err := mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	return nil
}

func pathsInUse() string {
	executable, _ := os.Executable()
	cwd, _ := os.Getwd()
	paths := append([]string{executable, cwd}, os.Args...)
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME", "GOROOT", "GOPATH", "GOCACHE", "GOMODCACHE", "GOTMPDIR", "GOCOVERDIR"} {
		paths = append(paths, os.Getenv(name))
	}
	return strings.Join(paths, "\n")
}

// copyEtc covers /etc with a copy of what everyone may read in it. Unlike an
// overlay, a copy is writable in a user namespace and leaves secrets behind.
func copyEtc() error {
	old, err := os.Open("/etc")
	if err != nil {
		return err
	}
	defer old.Close()
	if err := mount("tmpfs", "/etc", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	return fs.WalkDir(os.DirFS(fdPath(old)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		from, to := filepath.Join(fdPath(old), name), filepath.Join("/etc", name)
		switch mode := info.Mode(); {
		case mode.IsDir() && mode&0o005 != 0o005:
			return fs.SkipDir
		case mode.IsDir():
			return os.MkdirAll(to, 0o755)
		case mode&fs.ModeSymlink != 0:
			target, err := os.Readlink(from)
			if err != nil {
				return err
			}
			return os.Symlink(target, to)
		case mode.IsRegular() && mode&0o004 != 0:
			data, err := os.ReadFile(from)
			if err != nil {
				return err
			}
			return os.WriteFile(to, data, mode.Perm())
		}
		return nil
	})
}

// makeTun gives the world a tun node with the mode that distributions give it.
// Only real root can make one; anyone else keeps the machine's, and [Need]
// reports whether that opens.
func makeTun() error {
	dir := worldDir + "/net"
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if _, err := os.Stat(tunDevice); err != nil {
		return nil
	}
	if unix.Mknod(dir+"/tun", unix.S_IFCHR, int(unix.Mkdev(10, 200))) != nil {
		return nil
	}
	if err := os.Chmod(dir+"/tun", 0o666); err != nil {
		return err
	}
	return mount(dir, filepath.Dir(tunDevice), "", unix.MS_BIND, "")
}

// replaceFile never writes through a symlink, which could lead out of the copy.
func replaceFile(path string, data []byte) error {
	if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func fdPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

func mount(source, target, fstype string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}
