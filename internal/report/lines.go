package report

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

// eachLine calls visit with each line, which is valid only during the call. A
// line over maxLine is passed as nil, without being held in memory.
func eachLine(r io.Reader, visit func(line []byte)) error {
	in := bufio.NewReaderSize(asUTF8(r), readSize)
	var line []byte
	for {
		line = line[:0]
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) {
			var part []byte
			if part, err = in.ReadSlice('\n'); len(line) <= maxLine {
				line = append(line, part...)
			}
		}
		switch {
		case len(line) > maxLine:
			visit(nil)
		case len(line) > 0:
			visit(line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// asUTF8 undoes UTF-16, which is what ">" in Windows PowerShell makes of a log.
func asUTF8(r io.Reader) io.Reader {
	in := bufio.NewReader(r)
	// A failed read fails again for the caller.
	switch head, _ := in.Peek(2); string(head) {
	case "\xff\xfe", "{\x00":
		return &utf16Reader{in, binary.LittleEndian}
	case "\xfe\xff", "\x00{":
		return &utf16Reader{in, binary.BigEndian}
	}
	return in
}

// utf16Reader replaces characters beyond 16 bits, which no valid name has.
type utf16Reader struct {
	in    *bufio.Reader
	order binary.ByteOrder
}

// Read writes "?" for a character that is longer than the whole of p.
func (u *utf16Reader) Read(p []byte) (n int, err error) {
	for n < len(p) {
		unit, err := u.in.Peek(2)
		if err != nil {
			return n, err
		}
		r := rune(u.order.Uint16(unit))
		if utf16.IsSurrogate(r) {
			r = utf8.RuneError
		}
		if utf8.RuneLen(r) > len(p)-n {
			if n > 0 {
				break
			}
			r = '?'
		}
		n += utf8.EncodeRune(p[n:], r)
		_, _ = u.in.Discard(2) // they were just peeked
	}
	return n, nil
}
