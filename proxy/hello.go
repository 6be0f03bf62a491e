package proxy

import (
	"encoding/binary"
	"errors"

	"golang.org/x/crypto/cryptobyte"
)

// From RFC 8446 and RFC 6066.
const (
	recordFirst     = 20 // change_cipher_spec; then alert
	recordHandshake = 22
	recordHeader    = 5
	tlsMajor        = 3
	clientHello     = 1
	serverNameExt   = 0
)

func isRecord(kind byte) bool { return recordFirst <= kind && kind <= recordHandshake }

// startsLikeTLS judges a record's header and the byte after it. Some servers take
// any version, so an odd one counts if a hello or a record to be skipped follows.
func startsLikeTLS(start []byte) bool {
	const alertSize = 2
	return start[1] == tlsMajor || binary.BigEndian.Uint16(start[3:]) <= alertSize ||
		start[0] == recordHandshake && start[recordHeader] == clientHello
}

// helloHosts returns the server names of a ClientHello. Some servers take any
// record version, so bytes with an odd one are read as TLS too; but they are
// held back only once they start a hello, and pass if they are something else.
func (o *opening) helloHosts() ([]string, error) {
	o.certainty = likely
	start, err := o.peek(2)
	if err != nil {
		return nil, err
	}
	if start[1] == tlsMajor {
		return o.joinHello(certain)
	}
	o.certainty = unlikely
	hosts, err := o.joinHello(unlikely)
	if o.certainty != certain && (errors.Is(err, errMalformed) || errors.Is(err, errTooLarge)) {
		return nil, nil
	}
	return hosts, err
}

// joinHello joins a hello's records, skipping the types that some servers ignore
// before one. A handshake record raises the certainty to onHandshake.
func (o *opening) joinHello(onHandshake certainty) ([]string, error) {
	var message []byte
	for len(message) < 4 || len(message) < 4+int(binary.BigEndian.Uint32(message)&0xffffff) {
		header, err := o.peek(recordHeader)
		if err != nil {
			return nil, err
		}
		kind := header[0]
		size := recordHeader + int(binary.BigEndian.Uint16(header[3:]))
		if !isRecord(kind) {
			return nil, errMalformed
		}
		if kind == recordHandshake {
			o.certainty = max(o.certainty, onHandshake)
		}
		record, err := o.peek(size)
		if err != nil {
			return nil, err
		}
		o.pos += size
		if kind == recordHandshake {
			message = append(message, record[recordHeader:]...)
		}
		if len(message) > 4 && message[0] == clientHello && message[4] == tlsMajor {
			o.certainty = certain
		}
	}
	return serverNames(message)
}

// serverNames returns every name in a ClientHello, since servers differ in
// which of several they take.
func serverNames(message cryptobyte.String) (names []string, err error) {
	const versionAndRandom = 2 + 32
	var kind uint8
	var hello, skipped, extensions cryptobyte.String
	if !message.ReadUint8(&kind) || kind != clientHello ||
		!message.ReadUint24LengthPrefixed(&hello) || !hello.Skip(versionAndRandom) ||
		!hello.ReadUint8LengthPrefixed(&skipped) || // session
		!hello.ReadUint16LengthPrefixed(&skipped) || // ciphers
		!hello.ReadUint8LengthPrefixed(&skipped) || // compression
		!hello.Empty() && !hello.ReadUint16LengthPrefixed(&extensions) {
		return nil, errMalformed
	}
	for !extensions.Empty() {
		var id uint16
		var data, list cryptobyte.String
		if !extensions.ReadUint16(&id) || !extensions.ReadUint16LengthPrefixed(&data) ||
			id == serverNameExt && !data.ReadUint16LengthPrefixed(&list) {
			return nil, errMalformed
		}
		for !list.Empty() {
			var name cryptobyte.String
			if !list.Skip(1) || !list.ReadUint16LengthPrefixed(&name) {
				return nil, errMalformed
			}
			names = append(names, string(name))
		}
	}
	return names, nil
}
