package report

import "strings"

func (r *Report) writeMarkdown(out printer) {
	headline, _ := r.headline()
	out.printf("## postern: %s\n\n%s\n", strings.ToLower(headline), r.summary())
	if warning := r.warning(); warning != "" {
		out.printf("\n> **%s**\n", warning)
	}
	for _, note := range r.Notes {
		out.printf("\n> Note: %s\n", markdownWords(note))
	}
	for _, s := range r.outline(plainRows) {
		out.printf("\n### %s\n\n", s.title)
		if s.chart {
			out.printf("```text\n%s\n```\n", strings.Join(r.sparklines(), "\n"))
		} else {
			writeMarkdownTable(out, s)
		}
		if len(s.remarks) > 0 {
			out.printf("\n%s\n", strings.Join(s.remarks, " "))
		}
	}
}

func writeMarkdownTable(out printer, s section) {
	var titles, divider string
	for _, col := range s.columns {
		titles += "| " + col.title + " "
		if col.numeric {
			divider += "|--:"
		} else {
			divider += "|---"
		}
	}
	out.printf("%s|\n%s|\n", titles, divider)
	for _, row := range s.rows {
		for _, c := range row {
			text := strings.TrimSpace(markdownWords(c.words) + " " + codeSpan(c.literal))
			if c.aside != "" {
				text += " (" + markdownWords(c.aside) + ")"
			}
			out.printf("| %s ", text)
		}
		out.printf("|\n")
	}
}

// codeSpan is the one construct inside which forges make no link, mention or
// emoji; a backslash does not stop those. Renderers disagree on how "|" and "`"
// are escaped in a table, so they are spelt as control bytes are.
func codeSpan(s string) string {
	if strings.TrimSpace(s) == "" {
		return ""
	}
	return "`" + strings.ReplaceAll(strings.ReplaceAll(s, "`", `\x60`), "|", `\x7c`) + "`"
}

// markdownWords leaves plain words, numbers and times as they are, and makes a
// code span of anything else.
func markdownWords(s string) string {
	isDigit := func(i int) bool { return i >= 0 && i < len(s) && '0' <= s[i] && s[i] <= '9' }
	for i, r := range s {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', isDigit(i), strings.ContainsRune(" ,;'", r):
		case strings.ContainsRune(".:-", r) && isDigit(i-1) && isDigit(i+1):
		default:
			return codeSpan(s)
		}
	}
	return s
}
