package report

import (
	_ "embed"
	"strings"
)

//go:embed page.css
var pageStyle string

// If escape ever misses something, the Content-Security-Policy still lets no script run and nothing load.
const pageHead = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta name="format-detection" content="telephone=no, email=no, address=no">
<title>postern: %s</title>
<style>
%s</style>
</head>
<body>
`

// escape is enough for text, and nothing from a log goes into an attribute.
func escape(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(s, "&", "&amp;"), "<", "&lt;"), ">", "&gt;")
}

func (r *Report) writeHTML(out printer) {
	headline, mood := r.headline()
	out.printf(pageHead, strings.ToLower(headline), pageStyle)
	out.printf("<header class=\"%s\">\n<p><b>postern</b> network report</p>\n<h1>%s</h1>\n<p>%s</p>\n</header>\n<main>\n", mood, headline, r.period())
	if warning := r.warning(); warning != "" {
		out.printf("<p class=\"note caution\">%s</p>\n", warning)
	}
	for _, note := range r.Notes {
		out.printf("<p class=\"note caution\">Note: %s</p>\n", escape(note))
	}
	r.writeFigures(out)
	for _, s := range r.outline(pageRows) {
		out.printf("<section class=\"%s\">\n<h2>%s</h2>\n", s.tone, s.title)
		if s.chart {
			r.writeChart(out)
		} else {
			writeHTMLTable(out, s)
		}
		if len(s.remarks) > 0 {
			out.printf("<p>%s</p>\n", strings.Join(s.remarks, " "))
		}
		out.printf("</section>\n")
	}
	out.printf("</main>\n</body>\n</html>\n")
}

func (r *Report) writeFigures(out printer) {
	figure := func(label, value string) { out.printf("<div><dt>%s</dt><dd>%s</dd></div>\n", label, value) }
	out.printf("<dl>\n")
	figure("Attempts denied", number(r.Totals.Denied))
	if r.Totals.Audited > 0 {
		figure("Let through by audit", number(r.Totals.Audited))
	}
	figure("Connections allowed", number(r.Totals.Allowed))
	figure("Sent", size(r.Totals.Sent))
	figure("Received", size(r.Totals.Received))
	out.printf("</dl>\n")
}

func writeHTMLTable(out printer, s section) {
	class := func(col column) string {
		if col.numeric {
			return ` class="n"`
		}
		return ""
	}
	out.printf("<table>\n<thead><tr>")
	for _, col := range s.columns {
		out.printf(`<th scope="col"%s>%s</th>`, class(col), col.title)
	}
	out.printf("</tr></thead>\n<tbody>\n")
	for _, row := range s.rows {
		out.printf("<tr>")
		for i, c := range row {
			out.printf(`<td data-label="%s"%s>%s`, s.columns[i].title, class(s.columns[i]), escape(c.words))
			if c.literal != "" {
				out.printf(" <code>%s</code>", escape(c.literal))
			}
			if c.aside != "" {
				out.printf(" <small>%s</small>", escape(c.aside))
			}
			if c.share >= 0.01 {
				out.printf(`<i style="width:%.0f%%"></i>`, 100*c.share)
			}
			out.printf("</td>")
		}
		out.printf("</tr>\n")
	}
	out.printf("</tbody>\n</table>\n")
}

func (r *Report) writeChart(out printer) {
	peak := float64(r.Timeline.peak())
	out.printf("<div class=\"chart\" role=\"img\" aria-label=\"%s\">\n", r.summary())
	for _, step := range r.Timeline.Steps {
		out.printf(`<div title="%s: %d allowed, %d audited, %d denied">`, r.clockTime(step.Start), step.Allowed, step.Audited, step.Denied)
		bar := func(mood tone, n int64) {
			if n > 0 {
				out.printf(`<i class="%s" style="height:%.1f%%"></i>`, mood, 100*float64(n)/peak)
			}
		}
		bar(alarm, step.Denied)
		bar(caution, step.Audited)
		bar(calm, step.Allowed)
		out.printf("</div>\n")
	}
	out.printf("</div>\n<div class=\"axis\"><span>%s</span><span>", r.clockTime(r.First))
	key := func(mood tone, label string, n int64) {
		if n > 0 {
			out.printf(`<span class="key %s">%s</span> `, mood, label)
		}
	}
	key(calm, "allowed", r.Totals.Allowed)
	key(caution, "audited", r.Totals.Audited)
	key(alarm, "denied", r.Totals.Denied)
	out.printf("</span><span>%s</span></div>\n", r.clockTime(r.Last))
}
