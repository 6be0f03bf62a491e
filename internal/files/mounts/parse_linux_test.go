package mounts

import (
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestAliases(t *testing.T) {
	mounted, err := mountinfo.GetMountsFromReader(strings.NewReader(`20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 0:30 / /run rw,nosuid shared:5 - tmpfs tmpfs rw
22 20 0:30 /docker /srv/my\040engine rw - tmpfs tmpfs rw
23 20 0:30 /other /srv/other rw - tmpfs tmpfs rw
24 20 0:30 /docker/a.sock//deleted /srv/old rw - tmpfs tmpfs rw
`), trimDeleted)
	if err != nil {
		t.Fatal(err)
	}
	got := table(mounted).aliases("/run/docker/a.sock")
	slices.Sort(got)
	if want := []string{"/run/docker/a.sock", "/srv/my engine/a.sock", "/srv/old"}; !slices.Equal(slices.Compact(got), want) {
		t.Errorf("got %q", got)
	}
}

func TestBoundNames(t *testing.T) {
	got := boundNames(`Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01   917 /run/a b.sock
0000000000000000: 00000003 00000000 00000000 0001 03 20111 /run/a b.sock
0000000000000000: 00000002 00000000 00010000 0001 01 20112 @abstract
0000000000000000: 00000002 00000000 00000000 0002 01 20113 private/smtp
0000000000000000: 00000003 00000000 00000000 0001 03 20114
`)
	if want := []string{"/run/a b.sock", "private/smtp"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
