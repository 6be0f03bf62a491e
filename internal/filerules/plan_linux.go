package filerules

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxSymlinks = 40 // as in the kernel
	// maxFrozen bounds the entries of a frozen directory, each of which is a mount.
	maxFrozen = 500
)

// systemDirs stay readable when reads are limited.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/proc", "/sys", "/dev",
	"/nix", "/gnu", "/snap", "/run/current-system", "/run/systemd/resolve",
}

// Plan holds real paths.
type Plan struct {
	LimitWrites, LimitReads bool
	Writable, Readable      []string // Readable includes Writable

	// The exceptions, which need mounts.
	ReadOnly []string
	Hidden   []string
	// Frozen directories show only the entries that they had at the start, so a
	// denied path that the host creates there later stays out of sight.
	Frozen []string
	// Pinned directories and symlinks lead to an exception, and cannot be
	// renamed or removed. Parents come first.
	Pinned []string

	// Scratch is postern's directory for the run, or empty if writes are not limited.
	Scratch string
	// Dir is the working directory.
	Dir string
}

// Temp returns the command's private temporary directory.
func (p *Plan) Temp() string { return p.Scratch + "/tmp" }

// Canary returns a file that the limits should cover, for the proof.
func (p *Plan) Canary() string { return p.Scratch + "/canary" }

// Within reports whether path is one of dirs or below one. All are clean.
func Within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/") })
}

// Plan resolves the rules. Paths in ReadOnly and Hidden that do not exist need placeholders.
func (r *Rules) Plan(dir string) (*Plan, error) {
	p := &Plan{LimitWrites: r.LimitWrites, LimitReads: r.LimitReads, Dir: dir}
	if err := p.allow(r); err != nil {
		return nil, err
	}
	for _, path := range r.DenyWrite {
		if err := p.denyWrite(path); err != nil {
			return nil, fmt.Errorf("--deny-write %s: %w", path, err)
		}
	}
	for _, path := range r.DenyRead {
		if err := p.denyRead(path, r); err != nil {
			return nil, fmt.Errorf("--deny-read %s: %w", path, err)
		}
	}
	for _, list := range []*[]string{&p.Writable, &p.Readable, &p.ReadOnly, &p.Hidden, &p.Frozen, &p.Pinned} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return p, nil
}

func (p *Plan) allow(r *Rules) error {
	var routes []route
	for i, path := range slices.Concat(r.AllowWrite, r.AllowRead) {
		flag, write := "--allow-read", i < len(r.AllowWrite)
		if write {
			flag = "--allow-write"
		}
		route, err := follow(path)
		if err == nil && route.missing {
			err = fs.ErrNotExist
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", flag, path, err)
		}
		if p.Readable, routes = append(p.Readable, route.real), append(routes, route); write {
			p.Writable = append(p.Writable, route.real)
		}
	}
	// An earlier run could have made such a link, to widen this one.
	for _, route := range routes {
		for _, link := range route.links {
			if i := slices.IndexFunc(p.Writable, func(dir string) bool { return Within(link, dir) && !Within(route.real, dir) }); i >= 0 {
				return fmt.Errorf("the symlink %s, which the command can change, leads out of %s; if that is meant, allow %s itself", link, p.Writable[i], route.real)
			}
		}
	}
	if r.LimitReads {
		for _, dir := range systemDirs {
			if route, err := follow(dir); err == nil && !route.missing {
				p.Readable = append(p.Readable, route.real)
			}
		}
	}
	return nil
}

func (p *Plan) denyWrite(path string) error {
	route, err := follow(path)
	if err != nil && !errors.Is(err, unix.ENOTDIR) { // then the file in the way is what must stay
		return ignoreClosed(route, err)
	}
	p.Writable = slices.DeleteFunc(p.Writable, func(dir string) bool { return Within(dir, route.real) })
	if p.mayWrite(route.real) && (!route.missing || p.mayChange(route.last)) {
		p.ReadOnly = append(p.ReadOnly, route.real)
	}
	p.pin(route)
	return nil
}

func (p *Plan) denyRead(path string, r *Rules) error {
	route, err := follow(path)
	if err != nil {
		if errors.Is(err, unix.ENOTDIR) {
			return nil
		}
		return ignoreClosed(route, err)
	}
	allowedAsSuch := slices.ContainsFunc(r.AllowRead, func(path string) bool {
		allowed, _ := follow(path)
		return allowed.real == route.real
	})
	if allowedAsSuch || p.LimitReads && !Within(route.real, p.Readable...) {
		return nil
	}
	if route.real == "/" {
		return errors.New("use --profile strict to limit reads to the system's files")
	}
	switch entries, _ := os.ReadDir(route.last); {
	case !route.missing:
		p.Hidden = append(p.Hidden, route.real)
	case !p.mayWrite(route.last) && route.last != "/" && len(entries) <= maxFrozen && !p.holdsTemp(route.last):
		p.Frozen = append(p.Frozen, route.last)
	case canChange(route.last):
		p.Hidden = append(p.Hidden, route.real)
	default:
		return errors.New("it does not exist, and its place cannot be held")
	}
	p.pin(route)
	return nil
}

// holdsTemp recognises directories whose entries come and go.
func (p *Plan) holdsTemp(dir string) bool {
	return dir == os.TempDir() || Within(dir, "/proc", "/sys", "/dev")
}

// ignoreClosed drops a rule on a path that the command cannot reach either.
func ignoreClosed(r route, err error) error {
	if errors.Is(err, fs.ErrPermission) && !canChange(r.last) {
		return nil
	}
	return err
}

// pin keeps in place whatever the command could move to change where a route leads.
func (p *Plan) pin(r route) {
	for _, end := range append(slices.Clip(r.links), r.real) {
		for path := end; path != "/"; path = filepath.Dir(path) {
			parent := filepath.Dir(path)
			if Within(parent, r.last) && parent != r.last {
				parent = r.last // the rest will be placeholders
			}
			if path != r.real && p.mayChange(parent) {
				p.Pinned = append(p.Pinned, path)
			}
		}
	}
}

func (p *Plan) mayWrite(path string) bool { return !p.LimitWrites || Within(path, p.Writable...) }

// mayChange reports whether the command could add or remove entries of dir.
func (p *Plan) mayChange(dir string) bool { return p.mayWrite(dir) && canChange(dir) }

func canChange(dir string) bool {
	var stat unix.Stat_t
	err := unix.Access(dir, unix.W_OK)
	return err == nil || err != unix.EROFS && unix.Stat(dir, &stat) == nil && int(stat.Uid) == os.Geteuid()
}

// route is how the kernel gets to a path.
type route struct {
	real    string   // with no symlink
	links   []string // the symlinks on the way
	last    string   // the last file or directory on the way that exists
	missing bool
}

// follow resolves an absolute path, whose end need not exist.
func follow(path string) (r route, err error) {
	r.real, r.last = "/", "/"
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.real, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			r.real, r.missing = next, true
		case err != nil:
			return r, errors.Unwrap(err)
		case info.Mode()&fs.ModeSymlink == 0:
			r.real, r.last, r.missing = next, next, false
		default:
			target, err := os.Readlink(next)
			if r.links = append(r.links, next); err != nil || len(r.links) > maxSymlinks {
				return r, cmp.Or(err, error(unix.ELOOP))
			}
			if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
				r.real = "/"
			}
		}
	}
	return r, nil
}
