package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestHostsCannotForgeLines(t *testing.T) {
	var messages, log bytes.Buffer
	j := NewJournal(Options{Messages: &messages, Log: &log})
	j.Record(Decision{Verdict: Deny, Host: "a\npostern: ok\x1b[2J\u202e\xff", Reason: "malformed destination"})
	j.End(0)
	if want := `postern: blocked a\npostern: ok\x1b[2J\u202e\xff (malformed destination)` + "\n"; messages.String() != want {
		t.Errorf("got %q", &messages)
	}
	if strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String(), "\x1b") {
		t.Errorf("log: %q", &log)
	}
}

func TestDistinctLinesAreBounded(t *testing.T) {
	var messages, log bytes.Buffer
	j := NewJournal(Options{Messages: &messages, Log: &log})
	for i := range 2 * maxDistinct {
		j.Record(Decision{Verdict: Deny, Host: fmt.Sprintf("h%d.test", i)})
	}
	j.Record(Start{})
	j.End(0)
	lines := strings.Split(strings.TrimSpace(messages.String()), "\n")
	if len(lines) != maxDistinct+1 || !strings.Contains(lines[maxDistinct], "--log") {
		t.Errorf("%d lines, the last %q", len(lines), lines[len(lines)-1])
	}
	if denied := j.Counts().Denied; denied != 2*maxDistinct || strings.Count(log.String(), "\n") != denied+2 {
		t.Errorf("%d denials were counted", denied)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestAFailingLogIsReportedOnce(t *testing.T) {
	var messages bytes.Buffer
	j := NewJournal(Options{Messages: &messages, Log: fullDisk{}, Quiet: true})
	j.Record(Start{})
	j.End(0)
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
	out := &output{w: log}
	for _, log.room = range []int{10, 0, 1, 1000, 1000} {
		out.add(Record{Event: Exit{}}.Line(), Vital)
	}
	lines := strings.Split(log.String(), "\n")
	if len(lines) != 4 || !json.Valid([]byte(lines[1])) || !json.Valid([]byte(lines[2])) {
		t.Errorf("log: %q", lines)
	}
}

// flood records more than can wait for a reader, and returns how many events that was.
func flood(j *Journal) int {
	decision := Decision{Verdict: Allow, Host: strings.Repeat("a", 4096)}
	events := 2 * MaxBacklog / len(decision.Host)
	for range events {
		j.Record(decision)
	}
	return events
}

func TestASlowLogAccountsForEveryEvent(t *testing.T) {
	var messages bytes.Buffer
	reader, writer := io.Pipe()
	j := NewJournal(Options{Log: writer, Messages: &messages})
	j.Record(Start{})
	events := flood(j)
	go func() {
		j.End(0)
		writer.Close()
	}()
	var last string
	lost := 0
	for lines := json.NewDecoder(reader); lines.More(); {
		var line struct {
			Event string
			Count int
		}
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		if line.Event == "decision" {
			events--
		}
		last = line.Event
		lost += line.Count
	}
	if lost == 0 || lost != events || last != "exit" {
		t.Errorf("%d events are missing, the log counts %d, and ends in %q", events, lost, last)
	}
	if want := fmt.Sprintf("the log is incomplete: %d events", lost); !strings.Contains(messages.String(), want) {
		t.Errorf("got %q, want %q", &messages, want)
	}
}

func TestTheLogCountsWhatStderrDidNotTake(t *testing.T) {
	log, err := OpenLog(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	reader, writer := io.Pipe()
	defer reader.Close()
	j := NewJournal(Options{Log: log, Messages: writer, Verbose: true})
	j.Record(Start{})
	events := flood(j)
	j.End(0)
	text, _ := os.ReadFile(log.Name())
	if lines := bytes.Count(text, []byte("\n")); lines != events+2 {
		t.Errorf("the log has %d lines for %d decisions", lines, events)
	}
	if want := fmt.Sprintf(`"lost_messages":%d}`+"\n", events+1); !bytes.HasSuffix(text, []byte(want)) {
		t.Errorf("the log ends in %s, want %s", text[len(text)-100:], want)
	}
}

// nonBlocking takes three bytes at a time, as a full pipe that another process has made non-blocking.
type nonBlocking struct{ bytes.Buffer }

func (w *nonBlocking) Write(p []byte) (int, error) {
	n, _ := w.Buffer.Write(p[:min(len(p), 3)])
	if n < len(p) {
		return n, syscall.EAGAIN
	}
	return n, nil
}

func TestAFullNonBlockingStderrLosesNothing(t *testing.T) {
	var messages nonBlocking
	j := NewJournal(Options{Messages: &messages})
	j.Warn("one\ntwo")
	j.End(0)
	if want := "postern: one\npostern: two\n"; messages.String() != want {
		t.Errorf("got %q", &messages)
	}
}
