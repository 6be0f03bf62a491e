package netns

import (
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/caps"
)

// Set is the namespaces to make besides those for the network and mounts.
type Set struct{ User, PID bool }

// Sets returns what to try, best first. A PID namespace needs a /proc of its
// own, which some hosts refuse; CAP_SYS_ADMIN does without a user namespace.
func Sets() []Set {
	sets := []Set{{User: true, PID: true}, {User: true}}
	if caps.Effective().Has(unix.CAP_SYS_ADMIN) {
		sets = append(sets, Set{PID: true}, Set{})
	}
	return sets
}

// String returns the call that makes the namespaces.
func (s Set) String() string {
	call := "clone("
	if s.User {
		call += "CLONE_NEWUSER|"
	}
	if s.PID {
		call += "CLONE_NEWPID|"
	}
	return call + "CLONE_NEWNS|CLONE_NEWNET)"
}

// Attr returns the attributes of a process that starts in new namespaces, with
// its own uid and gid and the capabilities to set them up.
func (s Set) Attr() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if s.PID {
		attr.Cloneflags |= unix.CLONE_NEWPID
	}
	if !s.User {
		return attr, nil
	}
	attr.Cloneflags |= unix.CLONE_NEWUSER
	uid := os.Geteuid()
	gid := os.Getegid()
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	if uid != 0 {
		// For any user but root, exec drops the capabilities that are not ambient.
		attr.AmbientCaps = []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE,
			unix.CAP_SETPCAP, unix.CAP_DAC_READ_SEARCH,
		}
		return attr, nil
	}
	if held := caps.Effective(); !held.Has(unix.CAP_SETUID) || !held.Has(unix.CAP_SETGID) {
		return attr, nil
	}

	// Root's command may switch to any user, so every id is mapped.
	var err error
	if attr.UidMappings, err = allIDs("/proc/self/uid_map"); err != nil {
		return nil, err
	}
	if attr.GidMappings, err = allIDs("/proc/self/gid_map"); err != nil {
		return nil, err
	}
	// A namespace cannot allow what its parent denies. gVisor has no such file.
	setgroups, _ := os.ReadFile("/proc/self/setgroups")
	attr.GidMappingsEnableSetgroups = !strings.HasPrefix(string(setgroups), "deny")
	return attr, nil
}

// allIDs reads a uid_map or gid_map, and maps each id that exists in it to itself.
func allIDs(file string) (ids []syscall.SysProcIDMap, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		var first, outside, count int64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		ids = append(ids, syscall.SysProcIDMap{ContainerID: int(first), HostID: int(first), Size: int(min(count, math.MaxInt))})
	}
	return ids, nil
}
