package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/filerules"
	"github.com/postern/postern/internal/mounts"
	"github.com/postern/postern/internal/placeholder"
)

// preparedFiles is the file rules, made ready once for all attempts.
type preparedFiles struct {
	plan    *filerules.Plan // nil if there are no rules
	janitor *child.Janitor
}

// prepareFiles resolves the rules, and makes what they need on the host.
func (r *run) prepareFiles() (err error) {
	f := &r.files
	if f.plan != nil || r.rules.Empty() {
		return nil
	}
	aliases, err := mounts.Aliases()
	if err != nil {
		return err
	}
	r.rules.Sockets = slices.Clone(r.sockets)
	if agent := getenv(r.env, "SSH_AUTH_SOCK"); filepath.IsAbs(agent) {
		r.rules.Sockets = append(r.rules.Sockets, agent)
	}
	plan, err := r.rules.Plan(r.dir, aliases)
	if err != nil {
		return err
	}
	var held placeholder.Held
	home, _ := filepath.EvalSymlinks(cmp.Or(getenv(r.env, "HOME"), os.Getenv("HOME")))
	for _, path := range slices.Concat(plan.ReadOnly, plan.Hidden) {
		if err := held.Hold(path, home, slices.Contains(plan.Files, path)); err != nil {
			held.Release()
			return fmt.Errorf("cannot hold the place of a denied path: %w", err)
		}
	}
	if plan.LimitWrites {
		if err = r.makeScratch(plan); err != nil {
			err = fmt.Errorf("cannot make the private temporary directory: %w", err)
		}
	}
	janitor, janitorErr := child.StartJanitor(held, plan.Scratch)
	if janitorErr != nil {
		return janitorErr
	}
	r.undo.add(janitor.Finish)
	// A pin on the way to a path that needed no placeholder has nothing to hold.
	plan.Pinned = slices.DeleteFunc(plan.Pinned, func(path string) bool {
		_, err := os.Lstat(path)
		return err != nil
	})
	f.plan, f.janitor = plan, janitor
	return err
}

func (r *run) makeScratch(plan *filerules.Plan) (err error) {
	var dir string
	for _, parent := range []string{os.TempDir(), "/tmp", filerules.SharedMemory} {
		parent, _ = filepath.Abs(parent)
		if parent, err = filepath.EvalSymlinks(parent); err == nil {
			if dir, err = os.MkdirTemp(parent, "postern-"); err == nil {
				break
			}
		}
	}
	if err != nil {
		return err
	}
	plan.Scratch = dir
	err = errors.Join(os.Mkdir(plan.Temp(), 0o700), os.WriteFile(plan.Canary(), nil, 0o600))
	if a := r.account; a != nil && err == nil {
		err = errors.Join(os.Chmod(dir, 0o711), os.Chown(plan.Temp(), int(a.UID), int(a.GID)))
	}
	r.env = append(slices.DeleteFunc(r.env, func(kv string) bool { return strings.HasPrefix(kv, "TMPDIR=") }), "TMPDIR="+plan.Temp())
	return err
}

// needsMounts returns an error if the plan has an exception, which Landlock alone cannot make.
func (f *preparedFiles) needsMounts() error {
	if f.plan == nil {
		return nil
	}
	if paths := f.plan.Exceptions(); len(paths) > 0 {
		return fmt.Errorf("the rule on %s needs a mount namespace, which this mode lacks", paths[0])
	}
	return nil
}
