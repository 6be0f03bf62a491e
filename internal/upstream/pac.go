package upstream

import (
	"errors"
	"strings"
)

var errPAC = errors.New("this is the address of a PAC script, which postern does not run\n" +
	`find the line "PROXY host:port" that the script returns for outside hosts, and give that: --upstream http://HOST:PORT` + "\n" +
	"give the hosts for which it returns DIRECT to --no-proxy")

// isPAC recognises the address of a proxy auto-configuration script.
func isPAC(text string) bool {
	text = strings.ToLower(text)
	if strings.HasPrefix(text, "pac+") && strings.Contains(text, "://") {
		return true
	}
	if _, rest, ok := strings.Cut(text, "://"); ok {
		text = rest
	}
	text = text[strings.LastIndexByte(text, '@')+1:]
	if end := strings.IndexAny(text, "?#"); end >= 0 {
		text = text[:end]
	}
	_, path, _ := strings.Cut(strings.ReplaceAll(text, `\`, "/"), "/")
	path = "/" + strings.TrimSuffix(path, "/")
	return strings.HasSuffix(text, ".pac") || strings.HasSuffix(text, "wpad.dat") ||
		strings.HasSuffix(path, ".pac") || strings.HasSuffix(path, "/pac") || strings.HasSuffix(path, "/wpad.da")
}
