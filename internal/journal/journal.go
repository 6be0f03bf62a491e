// Package journal takes the events of one run to the JSON log and, in words,
// to the user.
package journal

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/postern/postern/internal/event"
)

// maxDistinct bounds the lines, and so the memory, that a command can cause by
// trying ever new destinations. The log still gets them all.
const maxDistinct = 1000

// Options say where events go. A nil writer discards.
type Options struct {
	Log      io.Writer
	Messages io.Writer
	Quiet    bool // only warnings
	Verbose  bool // allowed traffic too
	// Tell gets each event, in the order of the log. It must not block, and may be nil.
	Tell func(event.Event)
	// Advise may say why a connection failed, which is then told. It may be nil.
	Advise func(event.Close) string
}

// Journal is safe for concurrent use.
type Journal struct {
	Options
	run string

	mu        sync.Mutex
	said      map[string]bool
	counts    event.Exit
	logFailed bool
	torn      bool // the log ends in a part of a line
}

// New starts the journal of a run.
func New(o Options) *Journal {
	return &Journal{Options: o, run: fmt.Sprintf("%016x", rand.Uint64()), said: map[string]bool{}}
}

// OpenLog opens a log for appending. The kernel keeps each write to it whole,
// so several runs may share the file. A FIFO with no reader fails at once.
func OpenLog(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	if endsMidLine(f) {
		_, _ = f.WriteString("\n") // the first event fails too, and is reported
	}
	return f, nil
}

// endsMidLine spots what a full disk has left of an earlier run's line, which
// would spoil the next. A file that grows meanwhile is only being written to.
func endsMidLine(log *os.File) bool {
	before, err := log.Stat()
	if err != nil || !before.Mode().IsRegular() || before.Size() == 0 {
		return false
	}
	reader, err := os.OpenFile(log.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer reader.Close()
	var last [1]byte
	if _, err := reader.ReadAt(last[:], before.Size()-1); err != nil || last[0] == '\n' {
		return false
	}
	after, err := reader.Stat()
	return err == nil && os.SameFile(before, after) && after.Size() == before.Size()
}

// Record logs e, counts it and tells the user what they should know of it.
func (j *Journal) Record(e event.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.log(e)
	if j.Tell != nil {
		j.Tell(e)
	}
	switch e := e.(type) {
	case event.Start:
		if j.Verbose {
			j.say(describeStart(e))
		}
		if e.Audit {
			j.say("auditing: what no rule lists is recorded and let through")
		}
	case event.Decision:
		j.decision(e)
	case event.Close:
		if e.Error != "" && !j.Quiet {
			j.failure(e)
		}
	}
}

func (j *Journal) failure(e event.Close) {
	text, advised := e.Dest()+" failed: "+e.Error, false
	if e.Host == "" { // refused for want of room, before it named a destination
		j.sayOnce(e.Error, e.Error)
		return
	}
	if j.Advise != nil {
		if advice := j.Advise(e); advice != "" {
			text, advised = text+"; "+advice, true
		}
	}
	if e.Outer || e.Notable || advised || j.Verbose {
		j.sayOnce(text, text)
	}
}

func describeStart(e event.Start) string {
	text := "mode " + e.Mode
	if e.Enforced {
		text += ", enforced"
	}
	if e.Upstream != "" {
		text += ", through the outer proxy " + e.Upstream
	}
	return text
}

func (j *Journal) decision(e event.Decision) {
	switch e.Verdict {
	case event.Allow:
		j.counts.Allowed++
		if j.Verbose && e.Via != event.DNS {
			j.say(fmt.Sprintf("allowed %s (rule %s, via %s)", e.Dest(), e.Rule, e.Via))
		}
		return
	case event.Audit:
		if j.counts.Audited++; e.Via == event.DNS {
			return // the connection gets the line
		}
	case event.Deny:
		j.counts.Denied++
	}
	if !j.Quiet {
		j.sayOnce(fmt.Sprint(e.Verdict, e.UDP, e.Dest(), e.Method, e.Path), e.Explain())
	}
}

func (j *Journal) log(e event.Event) {
	if j.Log == nil {
		return
	}
	line := event.Line(e, j.run, time.Now())
	if j.torn {
		line = append([]byte("\n"), line...)
	}
	n, err := j.Log.Write(line)
	if n > 0 {
		j.torn = line[n-1] != '\n'
	}
	if err != nil && !j.logFailed {
		j.logFailed = true
		j.say("the log is incomplete: " + err.Error())
	}
}

// Warn prints a line, however quiet the run.
func (j *Journal) Warn(text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.say(text)
}

// End records the exit event, with how many decisions went each way, and returns it.
func (j *Journal) End(status int) event.Exit {
	j.mu.Lock()
	exit := j.counts
	j.mu.Unlock()
	exit.Status = status
	j.Record(exit)
	return exit
}

func (j *Journal) sayOnce(key, text string) {
	if j.said[key] || len(j.said) > maxDistinct {
		return
	}
	j.said[key] = true
	if len(j.said) > maxDistinct {
		text = fmt.Sprintf("more than %d destinations were refused; the rest go only to --log", maxDistinct)
	}
	j.say(text)
}

func (j *Journal) say(text string) {
	if j.Messages != nil {
		// There is nowhere to report that the messages cannot be written.
		_, _ = io.WriteString(j.Messages, "postern: "+event.Printable(text)+"\n")
	}
}
