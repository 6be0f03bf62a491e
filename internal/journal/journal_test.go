package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/internal/event"
)

func TestHostsCannotForgeLines(t *testing.T) {
	var messages, log bytes.Buffer
	j := New(Options{Messages: &messages, Log: &log})
	j.Record(event.Decision{Verdict: event.Deny, Host: "a\npostern: ok\x1b[2J\u202e\xff", Reason: "malformed destination"})
	if want := `postern: blocked a\npostern: ok\x1b[2J\u202e\xff (malformed destination)` + "\n"; messages.String() != want {
		t.Errorf("got %q", &messages)
	}
	if strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String(), "\x1b") {
		t.Errorf("log: %q", &log)
	}
}

func TestDistinctLinesAreBounded(t *testing.T) {
	var messages, log bytes.Buffer
	j := New(Options{Messages: &messages, Log: &log})
	for i := range 2 * maxDistinct {
		j.Record(event.Decision{Verdict: event.Deny, Host: fmt.Sprintf("h%d.test", i)})
	}
	lines := strings.Split(strings.TrimSpace(messages.String()), "\n")
	if len(lines) != maxDistinct+1 || !strings.Contains(lines[maxDistinct], "--log") {
		t.Errorf("%d lines, the last %q", len(lines), lines[len(lines)-1])
	}
	if denied := j.End(0).Denied; denied != 2*maxDistinct || strings.Count(log.String(), "\n") != denied+1 {
		t.Errorf("%d denials were counted", denied)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestAFailingLogIsReportedOnce(t *testing.T) {
	var messages bytes.Buffer
	j := New(Options{Messages: &messages, Log: fullDisk{}, Quiet: true})
	j.Record(event.Start{})
	j.Record(event.Exit{})
	if want := "postern: the log is incomplete: no space left\n"; messages.String() != want {
		t.Errorf("got %q", &messages)
	}
}

// cramped takes only so many bytes.
type cramped struct {
	bytes.Buffer
	room int
}

func (c *cramped) Write(p []byte) (int, error) {
	n, _ := c.Buffer.Write(p[:min(len(p), c.room)])
	if c.room -= n; n < len(p) {
		return n, errors.New("no space left")
	}
	return n, nil
}

func TestAShortWriteDoesNotSpoilTheNextLine(t *testing.T) {
	log := &cramped{}
	j := New(Options{Log: log})
	for _, log.room = range []int{10, 0, 1, 1000, 1000} {
		j.Record(event.Exit{})
	}
	lines := strings.Split(log.String(), "\n")
	if len(lines) != 4 || !json.Valid([]byte(lines[1])) || !json.Valid([]byte(lines[2])) {
		t.Errorf("log: %q", lines)
	}
}
