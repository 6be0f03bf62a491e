package guest

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// programs are the packages of every image, besides the kernel.
var programs = []string{
	"apparmor", "bash", "busybox-static", "coreutils", "curl", "dash", "grep", "iptables",
	"kmod", "libc-bin", "mount", "netbase", "sed", "slirp4netns", "util-linux",
}

// bootModules are those without which the guest cannot see the others.
var bootModules = []string{"virtio_pci", "9pnet_virtio", "9p", "overlay"}

//go:embed init.sh
var initScript string

// An image is a directory of the cache. It holds a system's kernel as vmlinuz,
// its first file system as initrd, and its packages unpacked in root.
type image string

func (i image) path(name string) string { return filepath.Join(string(i), name) }

// image returns the system's image, which it makes if the cache has none.
func (s System) image(ctx context.Context) (image, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "postern", "guests")
	recipe := sha256.Sum256(fmt.Append(nil, programs, unwanted, bootModules, initScript))
	final := filepath.Join(cache, fmt.Sprintf("%s-%x", s, recipe[:4]))
	if _, err := os.Stat(final); err == nil {
		return image(final), nil
	}

	// Only a whole image gets its name, so an interrupted run spoils no later one.
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "unfinished-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	made := image(filepath.Join(work, "image"))
	debs, err := download(ctx, filepath.Join(work, "apt"), s.Arch, append(slices.Clip(programs), s.kernelPackage))
	if err != nil {
		return "", err
	}
	if err := made.fillRoot(ctx, debs); err != nil {
		return "", err
	}
	if err := made.makeBootable(ctx, filepath.Join(work, "initrd")); err != nil {
		return "", err
	}
	if err := os.Rename(string(made), final); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return image(final), nil
}

// fillRoot unpacks the packages, and makes the links that their scripts would.
func (i image) fillRoot(ctx context.Context, debs []string) error {
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		if err := errors.Join(os.MkdirAll(i.path("root/usr/"+dir), 0o755), os.Symlink("usr/"+dir, i.path("root/"+dir))); err != nil {
			return err
		}
	}
	for _, deb := range debs {
		if err := unpack(ctx, deb, i.path("root")); err != nil {
			return err
		}
	}
	for _, name := range []string{"iptables", "iptables-restore", "ip6tables", "ip6tables-restore"} {
		if err := os.Symlink("xtables-nft-multi", i.path("root/usr/sbin/"+name)); err != nil {
			return err
		}
	}
	return nil
}

// makeBootable adds vmlinuz and initrd, whose files it gathers in staging.
func (i image) makeBootable(ctx context.Context, staging string) error {
	root := i.path("root")
	kernels, err := filepath.Glob(i.path("root/boot/vmlinuz-*"))
	if err != nil || len(kernels) != 1 {
		return errors.Join(fmt.Errorf("want one kernel in the packages, got %q", kernels), err)
	}
	release := strings.TrimPrefix(filepath.Base(kernels[0]), "vmlinuz-")
	if _, err := output(command(ctx, depmod, "--basedir", root, release)); err != nil {
		return err
	}
	plan, err := output(command(ctx, modprobe, slices.Concat(
		[]string{"--config", os.DevNull, "--dirname", root, "--set-version", release, "--show-depends", "--all"}, bootModules)...))
	if err != nil {
		return err
	}

	err = errors.Join(
		os.Link(kernels[0], i.path("vmlinuz")),
		os.Mkdir(staging, 0o755),
		os.WriteFile(filepath.Join(staging, "init"), []byte(initScript), 0o755),
		os.Link(i.path("root/bin/busybox"), filepath.Join(staging, "busybox")),
	)
	names := []string{"init", "busybox"}
	var modules []string
	for line := range strings.Lines(plan) {
		if words := strings.Fields(line); words[0] == "insmod" && !slices.Contains(modules, words[1]) {
			// The script loads them in the order of their names.
			name := fmt.Sprintf("module-%02d-%s", len(modules), filepath.Base(words[1]))
			err = errors.Join(err, os.Link(words[1], filepath.Join(staging, name)))
			modules = append(modules, words[1])
			names = append(names, name)
		}
	}
	if err != nil {
		return err
	}
	archive := command(ctx, "cpio", "--create", "--format=newc", "--owner=0:0", "--directory", staging, "-O", i.path("initrd"))
	archive.Stdin = strings.NewReader(strings.Join(names, "\n"))
	_, err = output(archive)
	return err
}

// These are not on an ordinary user's PATH.
const (
	depmod   = "/sbin/depmod"
	modprobe = "/sbin/modprobe"
)
