package report

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/postern/postern/internal/textfile"
)

// eachLine calls visit with each line, which is valid only during the call. A
// line over maxLine is passed as nil, without being held in memory.
func eachLine(r io.Reader, visit func(line []byte)) error {
	in := bufio.NewReaderSize(textfile.NewReader(r), readSize)
	// A zero beside the first brace means UTF-16 without a mark. Zeros elsewhere are
	// what a crash leaves, and cost only their own line. A failed read fails again below.
	if head, _ := in.Peek(2); bytes.ContainsRune(head, '{') {
		if err := textfile.RefuseZeros(head); err != nil {
			return err
		}
	}
	var line []byte
	for {
		line = line[:0]
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) {
			var part []byte
			part, err = in.ReadSlice('\n')
			if len(line) <= maxLine {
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
