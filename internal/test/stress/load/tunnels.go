//go:build linux

package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/upstream/socks"
)

const (
	patience = time.Minute
	dialling = 64 // at once, to stay within the listeners' queues
)

var (
	errWrong = errors.New("a wrong byte")
	errShort = errors.New("a clean end before the last byte")
)

// echoAll opens all tunnels before it uses any, and counts how they ended.
func echoAll(count, size int, dest string) string {
	conns, errs := make([]*net.TCPConn, count), make([]error, count)
	var group sync.WaitGroup
	for first := range dialling {
		group.Go(func() {
			for i := first; i < count; i += dialling {
				conns[i], errs[i] = doors()[i%len(doors())](dest)
			}
		})
	}
	group.Wait()
	for i, conn := range conns {
		if errs[i] == nil {
			group.Go(func() { errs[i] = echo(conn, i, size) })
		}
	}
	group.Wait()

	var ok, failed, short, wrong, hung int
	for i, err := range errs {
		if conns[i] != nil {
			conns[i].Close()
		}
		switch {
		case err == nil:
			ok++
		case errors.Is(err, errWrong):
			wrong++
		case errors.Is(err, errShort):
			short++
		case errors.Is(err, os.ErrDeadlineExceeded):
			hung++
		default:
			failed++
		}
	}
	return fmt.Sprintf("ok %d failed %d short %d wrong %d hung %d first error: %v", ok, failed, short, wrong, hung, cmp.Or(errs...))
}

// payload differs for each tunnel. It starts with a zero, unlike TLS and HTTP.
func payload(id, size int) io.Reader {
	random := rand.NewChaCha8(sha256.Sum256([]byte(strconv.Itoa(id))))
	return io.LimitReader(io.MultiReader(strings.NewReader("\x00"), random), int64(size))
}

// echo compares every byte, so that a stream that breaks off is checked too.
func echo(conn *net.TCPConn, id, size int) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(conn, payload(id, size))
		sent <- cmp.Or(err, conn.CloseWrite())
	}()
	source, got, want := payload(id, size), make([]byte, 4096), make([]byte, 4096)
	for {
		n, err := conn.Read(got)
		if m, _ := io.ReadFull(source, want[:n]); string(got[:n]) != string(want[:m]) {
			return errWrong
		}
		switch size -= n; {
		case errors.Is(err, io.EOF) && size > 0:
			return cmp.Or(<-sent, errShort) // the write may have taken the reset's error
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func doors() []func(dest string) (*net.TCPConn, error) {
	return []func(string) (*net.TCPConn, error){viaConnect, viaSOCKS5, dial}
}

func dial(address string) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp4", address, patience)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), conn.SetDeadline(time.Now().Add(patience))
}

// shake sends a request to the proxy port, and demands its answer.
func shake(request, want []byte) (*net.TCPConn, error) {
	conn, err := dial(strings.TrimPrefix(os.Getenv("HTTP_PROXY"), "http://"))
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(request); err != nil {
		return conn, err
	}
	got := make([]byte, len(want))
	if _, err = io.ReadFull(conn, got); err == nil && string(got) != string(want) {
		err = fmt.Errorf("refused: %q", got)
	}
	return conn, err
}

func viaConnect(dest string) (*net.TCPConn, error) {
	return shake([]byte("CONNECT "+dest+" HTTP/1.1\r\n\r\n"), []byte("HTTP/1.1 200 Connection established\r\n\r\n"))
}

func viaSOCKS5(dest string) (*net.TCPConn, error) {
	host, digits, _ := net.SplitHostPort(dest)
	port, _ := strconv.Atoi(digits)
	return shake(socks.AppendMessage([]byte{socks.Version, 1, socks.NoAuth}, socks.Connect, host, uint16(port)),
		socks.AppendMessage([]byte{socks.Version, socks.NoAuth}, socks.Succeeded, "0.0.0.0", 0))
}
