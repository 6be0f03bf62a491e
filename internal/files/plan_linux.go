package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxFrozen bounds the entries of a frozen directory, each of which is a mount.
const maxFrozen = 500

// SharedMemory stays writable. Only a mount can make it private.
const SharedMemory = "/dev/shm"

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
	// Files are the paths in ReadOnly whose placeholder must be a file.
	Files []string
	// Frozen directories show only the entries that they had at the start, so a
	// denied path that the host creates there later stays out of sight.
	Frozen []string
	Absent []string // the entries that Frozen directories must not show
	// Pinned directories and symlinks lead to an exception, and cannot be
	// renamed or removed. Parents come first.
	Pinned []string
	// Kept paths come back inside a Hidden directory, as Readable ones do: the
	// allowed sockets, and the symlinks on the way to what is allowed.
	Kept []string
	// GuardsSharedMemory is set if a write to the host's SharedMemory could break a rule.
	GuardsSharedMemory bool

	// Scratch is postern's directory for the run, or empty if writes are not limited.
	Scratch string
	// Dir is the working directory.
	Dir string
}

// Temp returns the command's private temporary directory.
func (p *Plan) Temp() string { return p.Scratch + "/tmp" }

// Canary returns a file that the limits should cover, for the proof.
func (p *Plan) Canary() string { return p.Scratch + "/canary" }

// PrivateSharedMemory reports whether an empty SharedMemory is to be mounted,
// which it is not if the command needs something in the host's.
func (p *Plan) PrivateSharedMemory() bool {
	needed := func(path string) bool { return Within(path, SharedMemory) }
	return p.LimitWrites && !slices.ContainsFunc(slices.Concat(p.Readable, p.Kept, []string{p.Dir, p.Scratch}), needed)
}

// Exceptions returns the paths that need mounts.
func (p *Plan) Exceptions() []string { return slices.Concat(p.ReadOnly, p.Hidden, p.Frozen, p.Pinned) }

// Alias is another path at which a mount shows the file at Of.
type Alias struct{ Path, Of string }

// Plan resolves the rules. Paths in ReadOnly and Hidden that do not exist need
// placeholders. aliases returns those of a real path, and of directories and files below it.
func (r *Rules) Plan(dir string, aliases func(path string) []Alias) (*Plan, error) {
	p := &Plan{LimitWrites: r.LimitWrites, LimitReads: r.LimitReads, Dir: dir}
	if err := p.allow(r); err != nil {
		return nil, err
	}
	allowedAsSuch := slices.Clone(p.Readable[len(r.AllowWrite):][:len(r.AllowRead)])
	for i, path := range slices.Concat(r.DenyWrite, r.DenyWriteFiles) {
		for _, name := range namesOf(path, aliases) {
			if i >= len(r.DenyWrite) {
				route, _ := follow(name.Path)
				p.Files = append(p.Files, route.real)
			}
			if err := p.denyWrite(name.Path); err != nil {
				return nil, fmt.Errorf("--deny-write %s: %w", name.Path, err)
			}
		}
	}
	for _, path := range r.DenyRead {
		names := namesOf(path, aliases)
		if slices.Contains(allowedAsSuch, names[0].Of) {
			continue
		}
		for i, name := range names {
			back := func(allowed string) bool {
				return name.Of != names[0].Of && allowed == name.Path ||
					allowed != names[0].Of && Within(allowed, names[0].Of) && Within(name.Of, allowed)
			}
			if i > 0 && slices.ContainsFunc(p.Readable, back) {
				continue
			}
			if err := p.denyRead(name.Path); err != nil {
				return nil, fmt.Errorf("--deny-read %s: %w", name.Path, err)
			}
		}
	}
	for _, list := range []*[]string{&p.Writable, &p.Readable, &p.ReadOnly, &p.Hidden, &p.Frozen, &p.Pinned, &p.Kept} {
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
	for _, path := range r.Sockets {
		if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
			route, _ := follow(path)
			p.Kept = append(append(p.Kept, route.links...), route.real)
		}
	}
	for _, route := range routes {
		p.Kept = append(p.Kept, route.links...)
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

// namesOf returns path, and then the other paths that lead to it or into it.
func namesOf(path string, aliases func(string) []Alias) []Alias {
	route, _ := follow(path)
	names := []Alias{{path, route.real}}
	if !route.missing {
		return append(names, aliases(route.real)...)
	}
	for _, a := range aliases(route.last) {
		if a.Of == route.last {
			names = append(names, Alias{filepath.Join(a.Path, strings.TrimPrefix(route.real, route.last)), route.real})
		}
	}
	return names
}

func (p *Plan) denyWrite(path string) error {
	route, err := follow(path)
	if err != nil && !errors.Is(err, unix.ENOTDIR) { // then the file in the way is what must stay
		return p.unreachable(route, err)
	}
	if Within(route.real, SharedMemory) || Within(SharedMemory, route.real) {
		p.GuardsSharedMemory = true
	}
	p.Writable = slices.DeleteFunc(p.Writable, func(dir string) bool { return Within(dir, route.real) })
	if p.mayWrite(route.real) && (!route.missing || p.mayChange(route.last)) {
		p.ReadOnly = append(p.ReadOnly, route.real)
	}
	p.pin(route)
	return nil
}

func (p *Plan) denyRead(path string) error {
	route, err := follow(path)
	switch {
	case err != nil:
		return p.unreachable(route, err)
	case route.real == "/":
		return errors.New("use --profile strict to limit reads to the system's files")
	case p.LimitReads && !Within(route.real, p.Readable...):
	case !route.missing:
		p.Hidden = append(p.Hidden, route.real)
	case p.mayFreeze(route.last):
		p.Frozen, p.Absent = append(p.Frozen, route.last), append(p.Absent, route.firstMissing())
	case canChange(route.last):
		p.Hidden = append(p.Hidden, route.real)
	default:
		return errors.New("it does not exist, and its place cannot be held")
	}
	p.pin(route)
	return nil
}

// unreachable settles a rule whose route ends in err. If the command would meet
// the same obstacle, it is enough that the obstacle stays.
func (p *Plan) unreachable(r route, err error) error {
	if closed := errors.Is(err, fs.ErrPermission) && !canChange(r.last); !closed && !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	r.left = append(r.left, r.last)
	r.real = "/"
	p.pin(r)
	return nil
}

// mayFreeze reports whether the command would lose nothing if dir were frozen.
func (p *Plan) mayFreeze(dir string) bool {
	if dir == "/" || p.mayChange(dir) || holdsTemp(dir) {
		return false
	}
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) <= maxFrozen
}

// holdsTemp recognises directories whose entries come and go.
func holdsTemp(dir string) bool {
	return dir == "/tmp" || dir == filepath.Clean(os.TempDir()) || Within(dir, "/proc", "/sys", "/dev")
}

// pin keeps in place whatever the command could move to change where a route leads.
func (p *Plan) pin(r route) {
	for _, end := range slices.Concat(r.links, r.left, []string{r.real}) {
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
