//go:build linux

package conformance

import (
	"bufio"
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf16"

	"golang.org/x/crypto/md4" //nolint:staticcheck // NTLM is defined with it

	"github.com/postern/postern/testenv"
)

// The one account. Its password has all that a URL, a shell or UTF-16 could spoil.
const (
	staffDomain, staffName = "CORP", "alice"
	staffUser              = staffDomain + `\` + staffName
	staffPassword          = "hunter2 p@ss:50%#é"
)

// A directory checks passwords for Squid's helpers, and counts the failures.
type directory struct {
	machine  *testenv.Origin
	failures atomic.Int32
}

func newDirectory(t *testing.T) *directory {
	d := &directory{}
	d.machine = testenv.NewOrigin(t, testenv.IPv4Only).TCP(389, func(conn *net.TCPConn) {
		challenge := make([]byte, 8)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			_, _ = fmt.Fprintln(conn, d.answer(strings.Fields(lines.Text()), challenge))
		}
	})
	return d
}

// helper returns a program for auth_param, which passes each line to the directory.
func (d *directory) helper(t *testing.T, scheme string) string {
	t.Helper()
	return writeProgram(t, scheme, fmt.Sprintf(`#!%s
exec 3<>/dev/tcp/%s/389
while read -r line; do echo "%s $line" >&3; read -r line <&3; echo "$line"; done
`, testenv.Need(t, "bash"), d.machine.IPv4, scheme))
}

func (d *directory) answer(words []string, challenge []byte) string {
	switch {
	case len(words) < 3:
		return "BH"
	case words[0] == "basic":
		user, _ := url.PathUnescape(words[1])
		if password, _ := url.PathUnescape(words[2]); strings.EqualFold(user, staffUser) && password == staffPassword {
			return "OK"
		}
		d.failures.Add(1)
		return "ERR"
	case words[1] == "YR":
		_, _ = rand.Read(challenge)
		return "TT " + base64.StdEncoding.EncodeToString(ntlmChallenge(challenge))
	}
	if message, _ := base64.StdEncoding.DecodeString(words[2]); provesNTLMv2(message, challenge) {
		return "AF " + staffName
	}
	d.failures.Add(1)
	return "NA NT_STATUS_WRONG_PASSWORD"
}

func utf16le(text string) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text)))
	return data
}

// ntlmChallenge is MS-NLMP's CHALLENGE_MESSAGE, with the domain as its target information.
func ntlmChallenge(challenge []byte) []byte {
	const flags, payload = 0x00880201, 48 // Unicode, NTLM, extended security, target information
	info := slices.Concat([]byte{2, 0, byte(2 * len(staffDomain)), 0}, utf16le(staffDomain), make([]byte, 4))
	size := byte(len(info))
	return slices.Concat([]byte("NTLMSSP\x00\x02\x00\x00\x00"), []byte{0, 0, 0, 0, payload, 0, 0, 0},
		binary.LittleEndian.AppendUint32(nil, flags), challenge, make([]byte, 8), []byte{size, 0, size, 0, payload, 0, 0, 0}, info)
}

// provesNTLMv2 checks an AUTHENTICATE_MESSAGE as a domain controller does (MS-NLMP, 3.3.2).
func provesNTLMv2(message, challenge []byte) bool {
	field := func(at int) []byte {
		return message[binary.LittleEndian.Uint32(message[at+4:]):][:binary.LittleEndian.Uint16(message[at:])]
	}
	sign := func(key []byte, parts ...[]byte) []byte {
		mac := hmac.New(md5.New, key)
		mac.Write(slices.Concat(parts...))
		return mac.Sum(nil)
	}
	response, domain, user := field(20), field(28), field(36)
	hash := md4.New()
	hash.Write(utf16le(staffPassword))
	key := sign(hash.Sum(nil), utf16le(strings.ToUpper(staffName)+staffDomain))
	return slices.Equal(domain, utf16le(staffDomain)) && slices.Equal(user, utf16le(staffName)) &&
		len(response) > 24 && hmac.Equal(response[:16], sign(key, challenge, response[16:]))
}

const realmName = "CORP.TEST"

// A realm is a real MIT KDC in the internet, which knows the account.
type realm struct{ dir, config, kdc string }

func newRealm(t *testing.T) *realm {
	t.Helper()
	machine, dir := testenv.NewOrigin(t, testenv.IPv4Only), testenv.TempDir(t)
	r := &realm{dir: dir, kdc: machine.Name}
	r.config = r.configFor(t, r.kdc)
	writeFile(t, dir+"/kdc.conf", fmt.Sprintf(`[kdcdefaults]
kdc_listen = %[1]s:88
kdc_tcp_listen = %[1]s:88
[realms]
%[2]s = {
database_name = %[3]s/principal
key_stash_file = %[3]s/stash
}
[logging]
kdc = FILE:%[3]s/kdc.log
`, machine.IPv4, realmName, dir))
	r.run(t, "kdb5_util", "create", "-s", "-P", "master")
	r.run(t, "kadmin.local", "addprinc", "-pw", "secret", "+requires_preauth", staffName)
	startDaemon(t, r.command(t, "krb5kdc", "-n"), machine.IPv4.String()+":88", dir+"/kdc.log")
	return r
}

// configFor writes a krb5.conf as Fedora lays it out, with the realm in an included file.
func (r *realm) configFor(t *testing.T, kdc string) string {
	t.Helper()
	dir := testenv.TempDir(t)
	writeFile(t, dir+"/krb5.conf.d/corp", "[realms]\n "+realmName+" = {\n  kdc = "+kdc+"\n }\n")
	return writeFile(t, dir+"/krb5.conf", "includedir "+dir+"/krb5.conf.d/\n[libdefaults]\n default_realm = "+realmName+
		"\n dns_canonicalize_hostname = fallback\n rdns = false\n")
}

func (r *realm) command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	return withEnv(testenv.Ordinary.Command(t, program, args...), "KRB5_CONFIG="+r.config, "KRB5_KDC_PROFILE="+r.dir+"/kdc.conf")
}

func (r *realm) run(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := r.command(t, program, args...)
	cmd.Stdin = strings.NewReader("secret\n")
	if got := testenv.Run(t, cmd); got.Status != 0 {
		t.Fatalf("%s: %v", program, got)
	}
}

// register makes the host's HTTP service known, and returns its keytab.
func (r *realm) register(t *testing.T, host string) string {
	t.Helper()
	keytab := r.dir + "/" + host + ".keytab"
	r.run(t, "kadmin.local", "addprinc", "-randkey", "HTTP/"+host)
	r.run(t, "kadmin.local", "ktadd", "-k", keytab, "HTTP/"+host)
	return keytab
}

// kinit logs in, and returns the variables that lead to the tickets.
func (r *realm) kinit(t *testing.T, cache string, flags ...string) []string {
	t.Helper()
	r.run(t, "kinit", append(flags, "-c", cache, staffName)...)
	must(t, os.Chmod(cache, 0o644))
	return []string{"KRB5_CONFIG=" + r.config, "KRB5CCNAME=FILE:" + cache}
}
