package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"reflect"
	"sync"
)

// streams are the command's descriptors. They are made once for all attempts,
// and nothing is copied until the command has started, so no input is lost.
type streams struct {
	files   []*os.File // from 0 up
	theirs  []*os.File // made here for the command, and closed once it has them
	ours    []*os.File
	copiers []func()

	writers []lockedWriter
	copying sync.WaitGroup

	mu  sync.Mutex
	err error
}

func openStreams(c *Cmd) (*streams, error) {
	s := &streams{}
	stdin, inErr := s.input(c.Stdin)
	stdout, outErr := s.output(c.Stdout)
	stderr, errErr := stdout, error(nil)
	if c.Stderr != nil && !reflect.ValueOf(c.Stderr).Comparable() || c.Stderr != c.Stdout {
		stderr, errErr = s.output(c.Stderr)
	}
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		s.close()
		return nil, err
	}
	s.files = append([]*os.File{stdin, stdout, stderr}, c.ExtraFiles...)
	return s, nil
}

func (s *streams) null() (*os.File, error) {
	f, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	s.theirs = append(s.theirs, f)
	return f, err
}

func (s *streams) input(r io.Reader) (*os.File, error) {
	if f, ok := r.(*os.File); ok {
		return f, nil
	}
	if r == nil {
		return s.null()
	}
	theirs, ours, err := os.Pipe()
	s.theirs, s.ours = append(s.theirs, theirs), append(s.ours, ours)
	// Not waited for: it may be in a Read that only the caller can end.
	s.copiers = append(s.copiers, func() {
		go func() {
			defer ours.Close()
			_, err := io.Copy(ours, struct{ io.Reader }{r})
			if pathErr, ok := errors.AsType[*os.PathError](err); !ok || pathErr.Op != "write" {
				s.fail(err) // a command need not read all of its input
			}
		}()
	})
	return theirs, err
}

func (s *streams) output(w io.Writer) (*os.File, error) {
	if f, ok := w.(*os.File); ok {
		return f, nil
	}
	if w == nil {
		return s.null()
	}
	ours, theirs, err := os.Pipe()
	s.theirs, s.ours = append(s.theirs, theirs), append(s.ours, ours)
	w = s.shared(w)
	s.copiers = append(s.copiers, func() {
		s.copying.Go(func() {
			defer ours.Close()
			_, err := io.Copy(w, ours)
			s.fail(err)
		})
	})
	return theirs, err
}

// shared returns w, safe to use where the caller has given it more than once.
// Different writers share no lock, or one that stalls would hold up the others.
func (s *streams) shared(w io.Writer) io.Writer {
	if _, isFile := w.(*os.File); isFile || w == nil {
		return w
	}
	for _, known := range s.writers {
		if reflect.TypeOf(known.w) == reflect.TypeOf(w) && (!reflect.ValueOf(w).Comparable() || known.w == w) {
			return lockedWriter{known.mu, w}
		}
	}
	locked := lockedWriter{new(sync.Mutex), w}
	s.writers = append(s.writers, locked)
	return locked
}

type lockedWriter struct {
	mu *sync.Mutex
	w  io.Writer
}

func (l lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}

func (s *streams) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && !errors.Is(err, os.ErrClosed) {
		s.err = err
	}
}

func (s *streams) started() {
	closeFiles(s.theirs)
	for _, start := range s.copiers {
		start()
	}
}

// wait returns when the output has ended, or ctx has: in an unenforced mode, a
// background process may hold a pipe.
func (s *streams) wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.close)()
	s.copying.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *streams) close() {
	closeFiles(s.theirs)
	closeFiles(s.ours)
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
