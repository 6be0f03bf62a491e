package control

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/sandbox"
)

var errOver = errors.New("the command is not running")

// Server is the control side of one run. Make it the Cmd's Log, and perhaps its
// Ask; call Started after a successful Start, and Close in any case.
type Server struct {
	cmd        *sandbox.Cmd
	started    chan struct{}
	closed     chan struct{}
	stopSocket func() // nil unless it listens

	// serial is held from a request to its reply. It comes before the Cmd's locks.
	serial sync.Mutex

	// mu comes after the Cmd's locks, since Write is called under them.
	mu        sync.Mutex
	clients   map[*client]bool // true if it watches
	questions []*question      // the open ones, oldest first
	asked     uint64
	state     State // what the start event said
	over      bool
}

// client has one goroutine that reads and one that writes. Both end with conn.
type client struct {
	conn io.Closer
	out  *outbox
}

// NewServer returns a server for cmd, with no channel yet.
func NewServer(cmd *sandbox.Cmd) *Server {
	return &Server{cmd: cmd, started: make(chan struct{}), closed: make(chan struct{}), clients: map[*client]bool{}}
}

// Started lets the requests through that need a running command.
func (s *Server) Started() { close(s.started) }

// Write passes one line of the log to the watchers. It never blocks or fails.
func (s *Server) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := droppable
	// Inside a string the quotes would be escaped, so the command cannot forge these.
	switch {
	case bytes.Contains(line, []byte(`"event":"start"`)):
		_ = json.Unmarshal(line, &s.state)
	case bytes.Contains(line, []byte(`"event":"exit"`)):
		for len(s.questions) > 0 {
			s.end(s.questions[0], Withdrawn)
		}
		s.over, c = true, vital
	}
	s.broadcast(bytes.Clone(line), c)
	return len(line), nil
}

// broadcast and line need mu.
func (s *Server) broadcast(line []byte, c class) {
	for client, watches := range s.clients {
		if watches {
			client.out.add(line, c)
		}
	}
}

func (s *Server) line(e event.Event) []byte { return event.Line(e, s.state.Run, time.Now()) }

func (s *Server) lostLine(count int) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.line(lost{count})
}

// add starts to write to a new client, which is nil with an error.
func (s *Server) add(conn io.Closer, w io.Writer, watches bool) (*client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.over:
		return nil, errOver
	case len(s.clients) >= maxClients:
		return nil, errors.New("too many control connections are open")
	}
	c := &client{conn: conn, out: newOutbox()}
	s.clients[c] = watches
	go c.out.drain(w, s.lostLine)
	return c, nil
}

// serve takes requests until they end. failed, if not nil, also gets each error.
func (s *Server) serve(c *client, requests io.Reader, failed func(error)) {
	for lines := bufio.NewReader(requests); ; c.out.awaitRoom() {
		var r Request
		line, err := readLine(lines)
		switch {
		case errors.Is(err, errTooLong):
		case err != nil:
			return
		case len(bytes.TrimSpace(line)) == 0:
			continue
		default:
			r, err = parseRequest(line)
		}
		switch {
		case err != nil:
			c.out.add(Reply{ID: r.ID, Error: err.Error()}.line(), vital)
		case r.Op == OpWatch:
			s.watch(c, r)
		default:
			err = s.obey(c, r)
		}
		if err != nil && failed != nil {
			failed(err)
		}
	}
}

func (s *Server) watch(c *client, r Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		c.out.add(Reply{ID: r.ID, Error: errOver.Error()}.line(), vital)
		return
	}
	c.out.add(Reply{ID: r.ID}.line(), vital)
	if !s.clients[c] {
		s.clients[c] = true
		for _, q := range s.questions {
			c.out.add(s.line(q.Question), droppable)
		}
	}
}

func (s *Server) obey(c *client, r Request) (err error) {
	select {
	case <-s.started:
	case <-s.closed:
		return nil // the end of the channel says it
	}
	s.serial.Lock()
	defer s.serial.Unlock()
	reply := Reply{ID: r.ID}
	switch r.Op {
	case OpAllow:
		reply.Warnings, err = s.allow(r.Rules)
	case OpDeny:
		err = s.deny(r.Rules)
	case OpReplace:
		err = s.cmd.SetPolicy(sandbox.Policy(*r.Policy))
	case OpAnswer:
		err = s.answer(r.Question, r.Answer)
	case OpStatus:
		reply.State = s.status()
	}
	if err != nil {
		reply.Error = err.Error()
	}
	c.out.add(reply.line(), vital)
	return err
}

func (s *Server) status() *State {
	policy := Policy(s.cmd.CurrentPolicy())
	// Lists are never null.
	policy.Allow, policy.Deny = append([]string{}, policy.Allow...), append([]string{}, policy.Deny...)
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	state.PID, state.Ask, state.Policy, state.Questions = os.Getpid(), s.cmd.Ask != nil, policy, []Question{}
	for _, q := range s.questions {
		state.Questions = append(state.Questions, q.Question)
	}
	return &state
}

// Close removes the socket, gives readers a moment for what is queued, and ends
// every channel.
func (s *Server) Close() {
	if s.stopSocket != nil {
		s.stopSocket()
	}
	close(s.closed)
	s.serial.Lock() // the request that ended the command still gets its reply
	s.mu.Lock()
	s.over = true
	clients := slices.Collect(maps.Keys(s.clients))
	s.mu.Unlock()
	s.serial.Unlock()

	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() {
			defer c.conn.Close()
			c.out.close()
			for range 2 {
				select {
				case <-c.out.done:
					return
				case <-time.After(exitGrace):
					c.out.shed()
				}
			}
		})
	}
	all.Wait()
}
