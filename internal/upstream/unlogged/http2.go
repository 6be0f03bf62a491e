package unlogged

import (
	"encoding/binary"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// From RFC 9113.
const (
	frameHeader  = 9
	streamOffset = 5    // of the stream's number in that header
	headerTable  = 4096 // the size of HPACK's, which the transport does not change
	// Unwanted data is readdressed to noStream, which only a push could open. The
	// transport drops it without logging, and gives the origin its window back.
	noStream = 2
)

var errProtocol = errors.New("the origin does not keep to HTTP/2")

// HTTP2 is a connection that yields no frame of an unknown type, and no data
// outside a response's body.
type HTTP2 struct {
	net.Conn

	// These belong to the reader.
	record  recorder
	framer  *http2.Framer
	settled bool // the origin's settings have come

	// These belong to the writer.
	header  []byte // the start of the next frame
	left    int    // bytes of the current frame's payload, or of the preface
	stream  uint32 // whose request header that payload is, or zero
	decoder *hpack.Decoder

	mu     sync.Mutex
	open   map[uint32]phase // the streams whose responses have not ended
	opened bool             // there has been one
}

type phase int

const (
	ended phase = iota
	awaited
	awaitedHead // as awaited, for a HEAD request
	inBody
	bodiless // the header has come, and only empty data may follow
)

// NewHTTP2 wraps conn, whose responses may have headers of up to maxHeader bytes.
func NewHTTP2(conn net.Conn, maxHeader int) *HTTP2 {
	c := &HTTP2{Conn: conn, left: len(http2.ClientPreface), open: map[uint32]phase{}}
	c.record = recorder{source: conn, limit: 2 * maxHeader}
	c.framer = http2.NewFramer(&c.record.kept, &c.record)
	c.framer.SetMaxReadFrameSize(uint32(maxHeader))
	c.framer.MaxHeaderListSize = uint32(maxHeader)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(headerTable, nil)
	c.decoder = hpack.NewDecoder(headerTable, c.noteField)
	return c
}

// NetConn returns the connection that c wraps.
func (c *HTTP2) NetConn() net.Conn { return c.Conn }

// Write notes the streams that the transport opens and cancels.
func (c *HTTP2) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if c.left > 0 {
			n := min(c.left, len(rest))
			if c.stream != 0 {
				_, _ = c.decoder.Write(rest[:n]) // the transport's own encoding
			}
			c.left -= n
			rest = rest[n:]
		} else {
			n := min(frameHeader-len(c.header), len(rest))
			c.header = append(c.header, rest[:n]...)
			rest = rest[n:]
			if len(c.header) == frameHeader {
				c.noteFrame()
			}
		}
	}
	return c.Conn.Write(p)
}

func (c *HTTP2) noteFrame() {
	stream := binary.BigEndian.Uint32(c.header[streamOffset:])
	c.left = int(binary.BigEndian.Uint32(c.header) >> 8)
	c.stream = 0
	switch http2.FrameType(c.header[3]) {
	case http2.FrameHeaders:
		_ = c.decoder.Close() // ends the previous header
		c.stream = stream
	case http2.FrameContinuation:
		c.stream = stream
	case http2.FrameRSTStream:
		c.mu.Lock()
		delete(c.open, stream)
		c.mu.Unlock()
	default:
	}
	c.header = c.header[:0]
}

func (c *HTTP2) noteField(f hpack.HeaderField) {
	if f.Name != ":method" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opened = true
	c.open[c.stream] = awaited
	if f.Value == http.MethodHead {
		c.open[c.stream] = awaitedHead
	}
}

func (c *HTTP2) Read(p []byte) (int, error) {
	for c.record.kept.Len() == 0 {
		if err := c.readFrame(); err != nil {
			c.record.kept.Reset()
			c.record.err = err
			return 0, err
		}
	}
	return c.record.kept.Read(p)
}

// readFrame leaves in the record what the transport is to get of the next frame.
func (c *HTTP2) readFrame() error {
	frame, err := c.framer.ReadFrame()
	c.mu.Lock()
	defer c.mu.Unlock()
	if failed, ok := errors.AsType[http2.StreamError](err); ok {
		delete(c.open, failed.StreamID) // the transport finds the same fault
		return nil
	}
	if err != nil {
		return err
	}
	if !c.settled && frame.Header().Type != http2.FrameSettings {
		return errProtocol
	}
	c.settled = true
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		return c.takeHeader(f)
	case *http2.DataFrame:
		return c.takeData(f)
	case *http2.RSTStreamFrame:
		delete(c.open, f.StreamID)
	case *http2.SettingsFrame, *http2.GoAwayFrame, *http2.PingFrame, *http2.WindowUpdateFrame, *http2.PushPromiseFrame:
	default:
		c.record.kept.Reset() // such as ORIGIN and ALTSVC, which a client may ignore
	}
	return nil
}

func (c *HTTP2) takeHeader(f *http2.MetaHeadersFrame) error {
	status, err := strconv.Atoi(f.PseudoValue("status"))
	switch phase := c.open[f.StreamID]; {
	case f.StreamEnded() || phase == ended:
		delete(c.open, f.StreamID)
	case err != nil || f.Truncated:
		return c.fail(f.StreamID)
	case status/100 == 1:
	case phase == awaitedHead:
		c.open[f.StreamID] = bodiless
	case phase == awaited:
		c.open[f.StreamID] = inBody
	}
	return nil
}

func (c *HTTP2) takeData(f *http2.DataFrame) error {
	phase := c.open[f.StreamID]
	switch {
	case !c.opened:
		return errProtocol
	case phase == inBody, phase == bodiless && len(f.Data()) == 0:
		if f.StreamEnded() {
			delete(c.open, f.StreamID)
		}
		return nil
	}
	binary.BigEndian.PutUint32(c.record.kept.Bytes()[streamOffset:], noStream)
	if phase == ended {
		return nil
	}
	return c.fail(f.StreamID)
}

// fail ends one stream, as if the origin had reset it.
func (c *HTTP2) fail(stream uint32) error {
	delete(c.open, stream)
	return c.framer.WriteRSTStream(stream, http2.ErrCodeInternal)
}
