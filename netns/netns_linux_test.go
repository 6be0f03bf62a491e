package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSet(t *testing.T) {
	const always = unix.CLONE_NEWNS | unix.CLONE_NEWNET
	for _, r := range []struct {
		set   Set
		call  string
		flags uintptr
	}{
		{Set{}, "clone(CLONE_NEWNS|CLONE_NEWNET)", always},
		{Set{PID: true}, "clone(CLONE_NEWPID|CLONE_NEWNS|CLONE_NEWNET)", always | unix.CLONE_NEWPID},
		{Set{User: true}, "clone(CLONE_NEWUSER|CLONE_NEWNS|CLONE_NEWNET)", always | unix.CLONE_NEWUSER},
		{Set{User: true, PID: true}, "clone(CLONE_NEWUSER|CLONE_NEWPID|CLONE_NEWNS|CLONE_NEWNET)", always | unix.CLONE_NEWUSER | unix.CLONE_NEWPID},
	} {
		attr, err := r.set.Attr()
		must(t, err)
		if r.set.String() != r.call || attr.Cloneflags != r.flags || (attr.UidMappings != nil) != r.set.User {
			t.Errorf("%s: got %s with %+v", r.call, r.set, attr)
		}
	}
}

func TestAllIDs(t *testing.T) {
	file := filepath.Join(t.TempDir(), "uid_map")
	must(t, os.WriteFile(file, []byte("   0   1000   1\n   1 100000   65536\n"), 0o600))
	got, err := allIDs(file)
	if want := []syscall.SysProcIDMap{{Size: 1}, {ContainerID: 1, HostID: 1, Size: 65536}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	must(t, os.WriteFile(file, []byte("0 0\n"), 0o600))
	if _, err := allIDs(file); err == nil {
		t.Error("a short line was accepted")
	}
}

func TestFilesThenDNS(t *testing.T) {
	for text, want := range map[string]string{
		"passwd: sss\nhosts: files resolve [!UNAVAIL=return] dns\n": "passwd: sss\nhosts: files dns\n",
		"hosts:   files  dns\n": "hosts:   files  dns\n",
		" HOSTS : mdns4":        "hosts: files dns\n",
		"# hosts: mdns4\n":      "# hosts: mdns4\n",
	} {
		if got := filesThenDNS(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLoopbackHosts(t *testing.T) {
	for _, r := range []struct{ hosts, hostname, want string }{
		{"127.0.0.1 localhost\n203.0.113.1 a.test\n::1 localhost", "", "127.0.0.1 localhost\n::1 localhost\n"},
		{"127.0.1.1 BOX\n", "box", "127.0.1.1 BOX\n"},
		{"203.0.113.1 box\n", "box", "127.0.1.1 box\n"},
		{"127.0.0.1 a # box\n", "box", "127.0.0.1 a # box\n127.0.1.1 box\n"},
		{"# note\nnonsense here\n", "", "# note\n"},
	} {
		if got := loopbackHosts(r.hosts, r.hostname); got != r.want {
			t.Errorf("%q: got %q, want %q", r.hosts, got, r.want)
		}
	}
}

// newNamespace makes a network namespace on a thread that ends at once.
func newNamespace(t *testing.T) (ns *os.File) {
	testenv.Need(t, "sh") // it skips the test outside testenv's world
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			ns, err = Current()
		}
		result <- err
	}()
	must(t, <-result)
	t.Cleanup(func() { ns.Close() })
	return ns
}

func TestEnter(t *testing.T) {
	ns := newNamespace(t)
	want, err := ns.Stat()
	must(t, err)
	isInside := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, want)
	}
	errOwn := errors.New("the function's own")
	for range 20 {
		err := Enter(ns, func() error {
			if !isInside("/proc/thread-self/ns/net") || isInside("/proc/self/ns/net") {
				t.Error("the function's thread, and no other, should be inside")
			}
			return errOwn
		})
		if !errors.Is(err, errOwn) {
			t.Errorf("got %v", err)
		}
		if isInside("/proc/thread-self/ns/net") {
			t.Fatal("the caller is inside")
		}
	}
}

// A thread that ended would kill the children that it had started with a parent-death signal.
func TestEnterEndsNoThread(t *testing.T) {
	ns := newNamespace(t)
	var threads []int
	for range 20 {
		must(t, Enter(ns, func() error {
			threads = append(threads, unix.Gettid())
			return nil
		}))
	}
	for _, thread := range threads {
		if err := unix.Tgkill(os.Getpid(), thread, 0); err != nil {
			t.Fatalf("thread %d: %v", thread, err)
		}
	}
}

func TestEnterRefusesAnotherFile(t *testing.T) {
	file, err := os.Open(os.DevNull)
	must(t, err)
	defer file.Close()
	err = Enter(file, func() error { return errors.New("it ran") })
	if err == nil || !strings.HasPrefix(err.Error(), "entering the network namespace: ") {
		t.Errorf("got %v", err)
	}
}

func TestLoopback(t *testing.T) {
	must(t, Enter(newNamespace(t), func() error {
		own, err := RaiseLoopback()
		if err != nil {
			return err
		}
		if own[0].String() != "192.0.0.8" || !IsOwn(own[len(own)-1]) || IsOwn(netip.IPv6Loopback()) {
			return fmt.Errorf("the addresses are %v", own)
		}
		if again, err := RaiseLoopback(); !slices.Equal(again, own) {
			return fmt.Errorf("the second time, the addresses are %v: %w", again, err)
		}
		outside := []string{"203.0.113.1", "2001:db8::1"}[:len(own)]
		if _, err := netlink.RouteGet(net.ParseIP(outside[0])); !errors.Is(err, unix.ENETUNREACH) {
			return fmt.Errorf("before there is a route: %w", err)
		}
		if err := RouteToLoopback(own); err != nil {
			return err
		}
		for _, addr := range outside {
			if routes, err := netlink.RouteGet(net.ParseIP(addr)); err != nil || routes[0].LinkIndex != 1 {
				return fmt.Errorf("%s is routed by %v: %w", addr, routes, err)
			}
		}
		return nil
	}))
}

func TestSlirpSaysWhyItEnded(t *testing.T) {
	for script, want := range map[string]string{
		`printf 'WARNING: x\nsent tapfd=5\n\nno tun\nmore\n' >&2; exit 1`: "slirp4netns: no tun",
		`exit 3`:                         "slirp4netns ended (exit status 3)",
		`echo all well >&2`:              "slirp4netns ended (exit status 0)",
		`printf '%09000d' 0 >&2; exit 1`: "slirp4netns: " + strings.Repeat("0", maxStderr),
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/slirp4netns", []byte("#!/bin/sh\n"+script), 0o755))
		if _, err := StartSlirp(t.Context(), dir, os.Stdin, nil); err == nil || err.Error() != want {
			t.Errorf("%s: got %v", script, err)
		}
	}
}
