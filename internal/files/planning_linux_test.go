package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// planSite returns a real directory that holds the files for the plans below.
func planSite(t *testing.T) string {
	site := realPath(t.TempDir())
	for _, file := range []string{"work/src/main.go", "home/.ssh/key", "home/.ssh/config", "bound/key"} {
		path := filepath.Join(site, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for link, target := range map[string]string{"work/in": "src", "work/out": "../home", "link": site + "/work", "loop": "loop"} {
		if err := os.Symlink(target, filepath.Join(site, link)); err != nil {
			t.Fatal(err)
		}
	}
	return site
}

// describe lists the plan's paths that are in site, relative to it.
func describe(p *Plan, site string) string {
	var parts []string
	add := func(name string, paths []string) {
		var names []string
		for _, path := range paths {
			if name, ok := strings.CutPrefix(path, site+"/"); ok {
				names = append(names, name)
			}
		}
		if names != nil {
			parts = append(parts, fmt.Sprint(name, names))
		}
	}
	add("writable", p.Writable)
	add("readOnly", p.ReadOnly)
	add("files", p.Files)
	add("hidden", p.Hidden)
	add("frozen", p.Frozen)
	add("absent", p.Absent)
	add("pinned", p.Pinned)
	add("kept", p.Kept)
	return strings.Join(parts, " ")
}

func TestPlan(t *testing.T) {
	site := planSite(t)
	in := func(names ...string) (paths []string) {
		for _, name := range names {
			paths = append(paths, site+"/"+name)
		}
		return paths
	}
	// As if home/.ssh were also mounted at bound.
	aliases := func(path string) []Alias {
		if path == site+"/home/.ssh" {
			return []Alias{{Path: site + "/bound", Of: path}}
		}
		return nil
	}
	work := in("work")
	for _, r := range []struct {
		name  string
		rules Rules
		want  string
	}{
		{"allowed by a symlink", Rules{AllowWrite: in("link")}, "writable[work] kept[link]"},
		{"deny inside", Rules{AllowWrite: work, DenyWrite: in("work/src/main.go")}, "writable[work] readOnly[work/src/main.go] pinned[work/src]"},
		{"deny by a symlink", Rules{AllowWrite: work, DenyWrite: in("work/in")}, "writable[work] readOnly[work/src] pinned[work/in]"},
		{"deny by way of ..", Rules{AllowWrite: work, DenyWrite: in("work/src/../new")}, "writable[work] readOnly[work/new] pinned[work/src]"},
		{"deny outside", Rules{AllowWrite: work, DenyWrite: in("home")}, "writable[work]"},
		{"deny above", Rules{AllowWrite: in("work/src"), DenyWrite: work}, ""},
		{"deny what is missing", Rules{AllowWrite: work, DenyWrite: in("work/a/b")}, "writable[work] readOnly[work/a/b] pinned[work/a]"},
		{"deny a missing file", Rules{AllowWrite: work, DenyWriteFiles: in("work/rc")}, "writable[work] readOnly[work/rc] files[work/rc]"},
		{"deny below a file", Rules{AllowWrite: work, DenyWrite: in("work/src/main.go/x")}, "writable[work] readOnly[work/src/main.go] pinned[work/src]"},
		{"deny under another mount", Rules{AllowWrite: in("bound"), DenyWrite: in("home/.ssh/new")}, "writable[bound] readOnly[bound/new]"},
		{"hide under every mount", Rules{DenyRead: in("home/.ssh")}, "hidden[bound home/.ssh]"},
		{"hide and allow the same", Rules{DenyRead: in("home/.ssh"), AllowRead: in("home/.ssh")}, ""},
		{"hide all but a part", Rules{DenyRead: in("home/.ssh"), AllowRead: in("home/.ssh/config")}, "hidden[bound home/.ssh]"},
		{"hide what is missing", Rules{DenyRead: in("home/.aws/key")}, "frozen[home] absent[home/.aws]"},
		{"hide what could be made", Rules{AllowWrite: work, DenyRead: in("work/.env")}, "writable[work] hidden[work/.env]"},
		{"hide what is unreadable", Rules{LimitReads: true, AllowWrite: work, DenyRead: in("home")}, "writable[work]"},
		{"allow what is missing", Rules{AllowRead: in("none")}, "--allow-read none: file does not exist"},
		{"allow a loop", Rules{AllowWrite: in("loop")}, "--allow-write loop: too many levels of symbolic links"},
		{"deny a loop", Rules{DenyWrite: in("loop")}, "--deny-write loop: too many levels of symbolic links"},
		{"hide everything", Rules{DenyRead: []string{"/"}}, "--deny-read /: use --profile strict to limit reads to the system's files"},
		{
			"allow by a symlink that the command could have made", Rules{AllowWrite: in("work", "work/out")},
			"the symlink work/out, which the command can change, leads out of work; if that is meant, allow home itself",
		},
	} {
		r.rules.LimitWrites = true
		var got string
		if plan, err := r.rules.Plan(site, aliases); err != nil {
			got = strings.ReplaceAll(err.Error(), site+"/", "")
		} else {
			got = describe(plan, site)
		}
		if got != r.want {
			t.Errorf("%s:\n got %s\nwant %s", r.name, got, r.want)
		}
	}
}

func TestPrivateSharedMemory(t *testing.T) {
	for _, r := range []struct {
		plan Plan
		want bool
	}{
		{Plan{}, false},
		{Plan{LimitWrites: true, Readable: []string{"/dev"}}, true},
		{Plan{LimitWrites: true, Readable: []string{"/dev/shm/a"}}, false},
		{Plan{LimitWrites: true, Dir: "/dev/shm"}, false},
		{Plan{LimitWrites: true, Scratch: "/dev/shm/postern-1"}, false},
	} {
		if got := r.plan.PrivateSharedMemory(); got != r.want {
			t.Errorf("%+v: got %t", r.plan, got)
		}
	}
}

func TestResolve(t *testing.T) {
	for _, r := range []struct{ path, home, want string }{
		{"/a", "/h", "/a"},
		{"a/../b", "/h", "/w/a/../b"},
		{"~", "/h", "/h"},
		{"~/a", "/h", "/h/a"},
		{"~a", "/h", "/w/~a"},
		{"~/a", "relative", ""},
		{"", "/h", ""},
	} {
		rules, err := Rules{DenyRead: []string{r.path}}.Resolve(Place{Dir: "/w", Home: r.home})
		if got := strings.Join(rules.DenyRead, " "); got != r.want || (err != nil) != (r.want == "") {
			t.Errorf("%q: got %q, %v", r.path, got, err)
		}
	}
}
