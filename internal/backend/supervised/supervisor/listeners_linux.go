package supervisor

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// tcpListeners returns the port of each listening socket on the host, by inode.
func tcpListeners() (map[uint64]uint16, error) {
	ports := map[uint64]uint16{}
	if askKernel(ports, unix.AF_INET) == nil && askKernel(ports, unix.AF_INET6) == nil {
		return ports, nil
	}
	// The kernel lacks sock_diag. Its files take a hundred times as long.
	err := readListeners(ports, "/proc/net/tcp6")
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return ports, errors.Join(err, readListeners(ports, "/proc/net/tcp"))
}

func askKernel(ports map[uint64]uint16, family byte) error {
	// In struct inet_diag_req_v2, and in struct inet_diag_msg.
	const requestSize, statesAt, portAt, inodeAt = 56, 4, 4, 68
	query := make([]byte, requestSize)
	query[0], query[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(query[statesAt:], 1<<unix.BPF_TCP_LISTEN)
	request := nl.NewNetlinkRequest(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(query)
	answers, err := request.Execute(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY)
	for _, a := range answers {
		if len(a) >= inodeAt+4 {
			ports[uint64(binary.NativeEndian.Uint32(a[inodeAt:]))] = binary.BigEndian.Uint16(a[portAt:])
		}
	}
	return err
}

func readListeners(ports map[uint64]uint16, file string) error {
	const localField, stateField, inodeField, listening = 1, 3, 9, "0A"
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Scan() // the heading
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inodeField || fields[stateField] != listening {
			break // listeners come first, and the rest may be very many
		}
		_, hex, _ := strings.Cut(fields[localField], ":")
		port, _ := strconv.ParseUint(hex, 16, 16)
		inode, _ := strconv.ParseUint(fields[inodeField], 10, 64)
		ports[inode] = uint16(port)
	}
	return lines.Err()
}
