package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// aptConfig keeps apt's state in one directory, and leaves the machine's own
// alone, as its hooks would not. The sources and their keys stay the machine's.
const aptConfig = `APT::Architecture %[1]q;
#clear APT::Architectures;
APT::Architectures { %[1]q; };
Dir::State %[2]q;
Dir::State::status "/dev/null";
Dir::Cache %[2]q;
APT::Sandbox::User "root";
Acquire::Languages "none";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
`

// download fetches packages with all that they depend on into dir, and returns their files.
func download(ctx context.Context, dir, arch string, packages []string) ([]string, error) {
	config := filepath.Join(dir, "apt.conf")
	err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "lists/partial"), 0o755),
		os.MkdirAll(filepath.Join(dir, "archives/partial"), 0o755),
		os.WriteFile(config, fmt.Appendf(nil, aptConfig, arch, dir), 0o644),
	)
	if err != nil {
		return nil, err
	}
	aptGet := func(args ...string) error {
		_, err := output(command(ctx, "apt-get", append([]string{"-qq", "-c", config}, args...)...))
		return err
	}
	// A source that fails matters only if a package is then missing.
	updateErr := aptGet("update")
	if err := aptGet(slices.Concat([]string{"install", "--download-only", "--no-install-recommends"}, packages)...); err != nil {
		return nil, errors.Join(updateErr, err)
	}
	return filepath.Glob(filepath.Join(dir, "archives/*.deb"))
}

// unwanted is what takes most of the room, and no guest uses.
var unwanted = []string{
	"./usr/share/doc", "./usr/share/man", "./usr/share/locale",
	"*/kernel/sound", "*/kernel/drivers/gpu", "*/kernel/drivers/media", "*/kernel/drivers/scsi",
	"*/kernel/drivers/net/ethernet", "*/kernel/drivers/net/wireless",
}

// unpack extracts a package below root, and runs none of its scripts.
func unpack(ctx context.Context, deb, root string) error {
	archive := deb + ".tar"
	file, err := os.Create(archive)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(archive) }()
	defer file.Close()
	decompress := command(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	decompress.Stdout = file
	if err := decompress.Run(); err != nil {
		return fmt.Errorf("%v: %w", decompress, err)
	}
	// dpkg-deb --extract would replace the links /bin and /lib with directories.
	args := []string{"--extract", "--keep-directory-symlink", "--file", archive, "--directory", root}
	for _, pattern := range unwanted {
		args = append(args, "--exclude", pattern)
	}
	_, err = output(command(ctx, "tar", args...))
	return err
}
