//go:build linux

package conformance

import (
	"crypto/tls"
	"net"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/testenv"
)

// compare times the two in turns, so that the machine's load falls on both
// alike, and returns the medians.
func compare(b *testing.B, postern, reference func() time.Duration) (ours, theirs time.Duration) {
	postern()
	reference()
	var a, z []time.Duration
	for b.Loop() {
		a, z = append(a, postern()), append(z, reference())
	}
	slices.Sort(a)
	slices.Sort(z)
	b.ReportMetric(0, "ns/op") // it would be the sum of both
	return a[len(a)/2], z[len(z)/2]
}

func eachMode(b *testing.B, bench func(*testing.B, setup)) {
	for _, e := range enforcing {
		b.Run(e.mode, func(b *testing.B) {
			needMode(b, e.mode)
			bench(b, setup{e.mode, testenv.Ordinary})
		})
	}
}

// BenchmarkStartToExit compares postern run with a bare network namespace.
func BenchmarkStartToExit(b *testing.B) {
	eachMode(b, func(b *testing.B, s setup) {
		timed := func(cmd *exec.Cmd) time.Duration {
			start := time.Now()
			got := testenv.Run(b, cmd)
			if got.Status != 0 {
				b.Fatalf("%v: %v", cmd, got)
			}
			return time.Since(start)
		}
		ours, theirs := compare(b,
			func() time.Duration { return timed(s.command(b, nil, "true")) },
			func() time.Duration {
				return timed(s.user.Command(b, "bwrap", "--unshare-net", "--dev-bind", "/", "/", "true"))
			})
		b.ReportMetric(ours.Seconds()*1000, "postern-ms")
		b.ReportMetric(theirs.Seconds()*1000, "bwrap-ms")
		b.ReportMetric(float64(ours)/float64(theirs), "x-bwrap")
	})
}

// BenchmarkTunnel compares a download through one tunnel with a direct one. The
// client, the origin and postern share the machine's cores. Over TLS the ends
// work as in real use; a raw stream leaves them idle, which is postern's worst case.
func BenchmarkTunnel(b *testing.B) {
	const size = 256 << 20
	eachMode(b, func(b *testing.B, s setup) {
		for _, protocol := range []string{"tls", "raw"} {
			for _, d := range []door{viaConnect, viaTransparent} {
				b.Run(protocol+"/"+string(d), func(b *testing.B) {
					o := testenv.NewOrigin(b, testenv.IPv4Only)
					asServer := func(conn net.Conn) net.Conn { return conn }
					asClient := asServer
					if protocol == "tls" {
						config := o.TLSConfig()
						asServer = func(conn net.Conn) net.Conn { return tls.Server(conn, config) }
						asClient = func(conn net.Conn) net.Conn { return tls.Client(conn, &tls.Config{ServerName: o.Name}) }
					}
					o.TCP(443, func(conn *net.TCPConn) { _ = transfer(asServer(conn).Write, size) })
					download := func(c client, d door) time.Duration {
						start := time.Now()
						conn := c.mustOpen(b, d, o.Name+":443")
						defer conn.Close()
						must(b, conn.SetDeadline(start.Add(patience)))
						must(b, transfer(asClient(conn).Read, size))
						return time.Since(start)
					}
					confined := s.enter(b, allow(o.Name)...).client(b)
					ours, theirs := compare(b,
						func() time.Duration { return download(confined, d) },
						func() time.Duration { return download(client{dial: net.Dial}, viaTransparent) })
					b.ReportMetric(size/1e6/ours.Seconds(), "postern-MB/s")
					b.ReportMetric(size/1e6/theirs.Seconds(), "direct-MB/s")
					b.ReportMetric(float64(theirs)/float64(ours), "of-direct")
				})
			}
		}
	})
}

// transfer reads or writes size bytes.
func transfer(move func([]byte) (int, error), size int) error {
	for buf := make([]byte, 128<<10); size > 0; {
		n, err := move(buf[:min(size, len(buf))])
		if size -= n; err != nil && size > 0 {
			return err
		}
	}
	return nil
}
