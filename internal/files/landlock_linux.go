package files

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/linux/landlock"
)

const (
	readFile   = unix.LANDLOCK_ACCESS_FS_READ_FILE
	writeFile  = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	read       = readFile | unix.LANDLOCK_ACCESS_FS_READ_DIR
	makeDevice = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
	write      = writeFile | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_REFER
)

// devices stay writable.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts"}

// Limit holds the calling thread to the writable and readable paths. mounted says
// that mounts enforce the plan too. The command's descriptors are below files.
func (p *Plan) Limit(mounted bool, files int) error {
	if len(p.Exceptions()) > 0 {
		if err := stayInNamespace(); err != nil {
			return err
		}
	}
	if !p.LimitWrites {
		return nil
	}
	abi, err := landlock.ABI()
	if err != nil {
		return err
	}
	r := landlock.Ruleset{Files: write | makeDevice}
	if p.LimitReads {
		r.Files |= read
	}
	if abi < landlock.ABITruncate {
		if !mounted {
			return errors.New("before Linux 6.2, Landlock cannot keep a file from being truncated")
		}
		r.Files &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi < landlock.ABIRefer {
		r.Files &^= unix.LANDLOCK_ACCESS_FS_REFER
	}

	grant := func(access uint64, paths ...string) {
		for _, path := range paths {
			info, err := os.Stat(path)
			if err != nil {
				continue // hidden, or not on this system
			}
			mask := r.Files
			if !info.IsDir() {
				mask &= readFile | writeFile
			}
			if access&mask != 0 {
				r.Grants = append(r.Grants, landlock.Grant{Path: path, Access: access & mask})
			}
		}
	}
	grant(read, p.Readable...)
	grant(read|write, p.Writable...)
	grant(read|write, p.Temp())
	if mounted || !p.GuardsSharedMemory {
		grant(read|write, SharedMemory)
	}
	grant(writeFile, devices...)
	if mounted || os.Geteuid() != 0 { // else /proc/sys is root's to write
		grant(writeFile, "/proc")
	}
	// Such names as /dev/stdout open an inherited file anew.
	for fd := range files {
		var stat unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err != nil || flags&unix.O_PATH != 0 || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		access := map[int]uint64{unix.O_RDONLY: readFile, unix.O_WRONLY: writeFile, unix.O_RDWR: readFile | writeFile}[flags&unix.O_ACCMODE]
		if inherited, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); inherited&unix.FD_CLOEXEC == 0 {
			grant(access, "/proc/self/fd/"+strconv.Itoa(fd))
		}
	}
	return r.Apply()
}
