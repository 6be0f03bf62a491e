package report

import (
	"fmt"
	"strconv"
	"strings"
)

// number groups the digits of a count.
func number(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// count takes a noun whose plural ends in s.
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(int64(n)) + " " + noun
}

func size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1023.95; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

// span words a length of time.
func span(millis int64) string {
	value, unit := float64(millis), "ms"
	switch {
	case millis >= 48*3_600_000:
		value, unit = value/86_400_000, "days"
	case millis >= 3_600_000:
		value, unit = value/3_600_000, "h"
	case millis >= 60_000:
		value, unit = value/60_000, "min"
	case millis >= 1000:
		value, unit = value/1000, "s"
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + unit
}
