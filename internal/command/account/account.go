// Package account reads users from /etc/passwd and /etc/group. os/user would
// call the C library in some builds and not in others.
package account

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Account is a user to run a command as.
type Account struct {
	Name, Home, Shell string // empty for a number that /etc/passwd lacks
	UID, GID          uint32
	Groups            []uint32
}

// Lookup takes a name, a uid, or UID:GID.
func Lookup(user string) (*Account, error) {
	if uid, gid, ok := strings.Cut(user, ":"); ok {
		a := &Account{}
		if !parseID(uid, &a.UID) || !parseID(gid, &a.GID) {
			return nil, fmt.Errorf("%q is not UID:GID", user)
		}
		return a, nil
	}
	for _, f := range records("/etc/passwd", 7) {
		a := &Account{Name: f[0], Home: f[5], Shell: f[6]}
		if f[0] != user && f[2] != user || !parseID(f[2], &a.UID) || !parseID(f[3], &a.GID) {
			continue
		}
		a.Groups = []uint32{a.GID}
		for _, g := range records("/etc/group", 4) {
			var gid uint32
			if slices.Contains(strings.Split(g[3], ","), a.Name) && parseID(g[2], &gid) && !slices.Contains(a.Groups, gid) {
				a.Groups = append(a.Groups, gid)
			}
		}
		return a, nil
	}
	return nil, fmt.Errorf("/etc/passwd has no user %q; give any other as UID:GID", user)
}

// parseID refuses the highest id, which means "unchanged" to the kernel.
func parseID(text string, id *uint32) bool {
	n, err := strconv.ParseUint(text, 10, 32)
	*id = uint32(n)
	return err == nil && *id != ^uint32(0)
}

func records(file string, fields int) (all [][]string) {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if f := strings.Split(strings.TrimSpace(line), ":"); len(f) == fields {
			all = append(all, f)
		}
	}
	return all
}

// Environ returns the variables that name the user.
func (a *Account) Environ() []string {
	if a.Name == "" {
		return nil
	}
	return []string{"USER=" + a.Name, "LOGNAME=" + a.Name, "HOME=" + a.Home, "SHELL=" + a.Shell}
}
