package kerberos

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"github.com/postern/postern/internal/textfile"
)

// cache is a credential cache, in version 3 or 4 of MIT's file format.
type cache struct {
	owner       principal
	credentials []credential
}

// find returns the longest-lived ticket for a service.
func (c cache) find(name ...string) (best credential, ok bool) {
	for _, candidate := range c.credentials {
		if slices.Equal(candidate.server.name.NameString, name) && (!ok || candidate.end.After(best.end)) {
			best, ok = candidate, true
		}
	}
	return best, ok
}

func loadCache(name string) (cache, error) {
	kind, path, typed := strings.Cut(name, ":")
	switch {
	case !typed || len(kind) == 1 || strings.Contains(kind, "/"): // a path, perhaps with a drive
		path = name
	case kind == "DIR" && strings.HasPrefix(path, ":"):
		path = path[1:]
	case kind == "DIR":
		primary, err := readRegular(filepath.Join(path, "primary"))
		if err != nil {
			primary = []byte("tkt")
		}
		path = filepath.Join(path, filepath.Base(strings.TrimSpace(string(primary))))
	case kind != "FILE":
		return cache{}, fmt.Errorf("postern reads only file caches, not %s; use one: export KRB5CCNAME=FILE:$HOME/.krb5cc; kinit", name)
	}
	data, err := readRegular(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cache{}, fmt.Errorf("there is no ticket cache %s; run kinit, with KRB5CCNAME naming a file", name)
	} else if err != nil {
		return cache{}, fmt.Errorf("cannot read the ticket cache: %w", err)
	}
	c, ok := parseCache(data)
	if !ok {
		return c, fmt.Errorf("%s is not a ticket cache; run kinit", name)
	}
	return c, nil
}

func readRegular(path string) ([]byte, error) {
	data, err := textfile.ReadRegular(path, maxFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// parseCache stops at a broken entry, which another program may still be writing.
func parseCache(data cryptobyte.String) (c cache, ok bool) {
	const version3, version4 = 0x0503, 0x0504
	var version uint16
	var header cryptobyte.String
	if !data.ReadUint16(&version) || version != version3 && version != version4 {
		return c, false
	}
	if version == version4 && !data.ReadUint16LengthPrefixed(&header) {
		return c, false
	}
	if !readPrincipal(&data, &c.owner) {
		return c, false
	}
	for {
		const twoTimes, timeAndFlags = 8, 9
		var entry credential
		var keyType uint16
		var end uint32
		whole := readPrincipal(&data, &entry.client) && readPrincipal(&data, &entry.server) &&
			data.ReadUint16(&keyType) && (version == version4 || data.Skip(2)) && readData(&data, &entry.key.KeyValue) &&
			data.Skip(twoTimes) && data.ReadUint32(&end) && data.Skip(timeAndFlags) &&
			skipList(&data) && skipList(&data) && readData(&data, &entry.ticket) && readData(&data, new([]byte))
		if !whole {
			return c, true
		}
		entry.key.KeyType = int32(keyType)
		entry.end = time.Unix(int64(end), 0)
		c.credentials = append(c.credentials, entry)
	}
}

func readData(s *cryptobyte.String, out *[]byte) bool {
	var size uint32
	return s.ReadUint32(&size) && s.ReadBytes(out, int(size))
}

func readPrincipal(s *cryptobyte.String, p *principal) bool {
	var nameType, count uint32
	var text []byte
	if !s.ReadUint32(&nameType) || !s.ReadUint32(&count) || !readData(s, &text) {
		return false
	}
	p.realm = string(text)
	p.name.NameType = int32(nameType)
	for range count {
		if !readData(s, &text) {
			return false
		}
		p.name.NameString = append(p.name.NameString, string(text))
	}
	return true
}

// skipList passes over addresses or authorization data.
func skipList(s *cryptobyte.String) bool {
	var count uint32
	ok := s.ReadUint32(&count)
	for ; ok && count > 0; count-- {
		ok = s.Skip(2) && readData(s, new([]byte))
	}
	return ok
}
