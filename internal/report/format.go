package report

import (
	"bufio"
	"fmt"
	"io"
)

// Format is a way to write a [Report].
type Format string

// The formats.
const (
	Text     Format = "text"
	Markdown Format = "markdown"
	HTML     Format = "html"
	JSON     Format = "json"
)

// ParseFormat reads the name of a format.
func ParseFormat(name string) (Format, error) {
	switch f := Format(name); f {
	case Text, Markdown, HTML, JSON:
		return f, nil
	case "md":
		return Markdown, nil
	}
	return "", fmt.Errorf("unknown format %q; the formats are text, markdown, html and json", name)
}

// Write writes the report. The zero Format is [Text].
func (r *Report) Write(w io.Writer, format Format) error {
	out := printer{bufio.NewWriter(w)}
	switch format {
	case JSON:
		r.writeJSON(out)
	case HTML:
		r.writeHTML(out)
	case Markdown:
		r.writeMarkdown(out)
	default:
		r.writeText(out)
	}
	return out.Flush()
}

// printer keeps its first error for Flush.
type printer struct{ *bufio.Writer }

func (p printer) printf(format string, args ...any) { _, _ = fmt.Fprintf(p, format, args...) }
