//go:build linux

// Probe is the static command that the conformance tests confine.
//
//	probe sockets           make sockets on request and pass them out on descriptor 3
//	probe get URL...        print each body, ignoring proxy variables
//	probe converse          obey lines on stdin and report signals
//	probe try OPERATION     print "done", or the error
//	probe without WHAT CMD  run CMD on a kernel that seems to lack WHAT
package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "probe:", err)
		os.Exit(1)
	}
}

func run(verb string, args []string) error {
	switch verb {
	case "sockets":
		return serveSockets()
	case "get":
		for _, url := range args {
			if err := get(url); err != nil {
				return err
			}
		}
		return nil
	case "converse":
		return converse()
	case "try":
		if err := operations[args[0]](); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println("done")
		}
		return nil
	case "without":
		return execWithout(args[0], args[1:])
	}
	return fmt.Errorf("unknown verb %q", verb)
}

func get(url string) error {
	client := http.Client{Transport: &http.Transport{ForceAttemptHTTP2: true}}
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

// converse takes the lines "get URL", "size" and "exit STATUS".
func converse() error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGCONT, unix.SIGWINCH)
	go func() {
		for s := range signals {
			fmt.Println("caught", unix.SignalName(s.(unix.Signal)))
		}
	}()
	fmt.Println("listening")
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		switch verb, arg, _ := strings.Cut(lines.Text(), " "); verb {
		case "get":
			if err := get(arg); err != nil {
				return err
			}
		case "size":
			size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ)
			if err != nil {
				return err
			}
			fmt.Printf("%d rows, %d columns\n", size.Row, size.Col)
		case "exit":
			status, _ := strconv.Atoi(arg)
			os.Exit(status)
		}
	}
	return lines.Err()
}

// operations send nothing: the sockets are made and never connected.
var operations = map[string]func() error{
	"packet": func() error { return socket(unix.AF_PACKET, unix.SOCK_RAW, 0) },
	"raw":    func() error { return socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW) },
	"vsock":  func() error { return socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0) },
	"ipv6":   func() error { return socket(unix.AF_INET6, unix.SOCK_STREAM, 0) },
	"tiocsti": func() error {
		space := byte(' ')
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&space))); errno != 0 {
			return errno
		}
		return nil
	},
}

func socket(family, kind, protocol int) error {
	_, err := unix.Socket(family, kind, protocol)
	return err
}
