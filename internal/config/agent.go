package config

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/sandbox"
)

func parseWord(v value) (string, error) { return strings.TrimSpace(v.text), nil }

func parseProfile(v value) (string, error) {
	name := strings.ToLower(strings.TrimSpace(v.text))
	if !slices.Contains([]string{"permissive", "workspace", "strict"}, name) {
		return "", v.want("permissive, workspace or strict")
	}
	return name, nil
}

func parsePatterns(v value) ([]string, error) {
	patterns := items(v.text)
	if len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool {
		_, err := path.Match(p, "")
		return err != nil || strings.ContainsAny(p, "=;$") || strings.ContainsFunc(p, isPadding)
	}) {
		return nil, v.errorf("want a pattern such as NAME or AWS_*")
	}
	return patterns, nil
}

func parsePublished(v value) (ports []sandbox.Port, err error) {
	for _, item := range items(v.text) {
		host, inside, both := strings.Cut(item, ":")
		if !both {
			inside = host
		}
		hostPort, hostErr := strconv.ParseUint(host, 10, 16)
		insidePort, insideErr := strconv.ParseUint(inside, 10, 16)
		if hostErr != nil || insideErr != nil || hostPort == 0 || insidePort == 0 {
			ports = nil
			break
		}
		ports = append(ports, sandbox.Port{Host: uint16(hostPort), Inside: uint16(insidePort)})
	}
	if len(ports) == 0 {
		return nil, v.want("PORT or HOSTPORT:PORT, each from 1 to 65535")
	}
	return ports, nil
}

func parseDescriptor(v value) (int, error) {
	fd, err := strconv.ParseUint(strings.TrimSpace(v.text), 10, 31)
	if err != nil || fd < 3 {
		return 0, v.want("a descriptor's number, 3 or above")
	}
	return int(fd), nil
}

// parseSecrets takes NAME=HOST,HOST, and several of those with commas between.
// No error quotes the text, where a user may have put the value itself.
func parseSecrets(v value) (secrets []sandbox.Secret, err error) {
	for _, item := range items(v.text) {
		if name, host, ok := strings.Cut(item, "="); ok {
			secrets, item = append(secrets, sandbox.Secret{Name: strings.TrimSpace(name)}), strings.TrimSpace(host)
		}
		if len(secrets) == 0 {
			break
		}
		last := &secrets[len(secrets)-1]
		last.Hosts = append(last.Hosts, item)
	}
	if len(secrets) == 0 {
		return nil, v.errorf("want NAME=HOST[,HOST]")
	}
	return secrets, nil
}
