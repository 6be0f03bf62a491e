package config

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// Published is a port of the command's, and its number on the host.
type Published struct{ Host, Inside uint16 }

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
		return err != nil || strings.ContainsAny(p, "= ")
	}) {
		return nil, v.errorf("want a pattern such as NAME or AWS_*")
	}
	return patterns, nil
}

func parsePublished(v value) (ports []Published, err error) {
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
		ports = append(ports, Published{uint16(hostPort), uint16(insidePort)})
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
