//go:build linux

package conformance

import (
	"encoding/binary"
	"fmt"
	"testing"
	"unicode/utf16"

	"github.com/postern/postern/testenv"
)

func TestEmptyListDeniesAll(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		for _, list := range []string{"", "# " + o.Name + "\n\n"} {
			s.enter(t, "--allow-file", writeFile(t, tempPath(t, "list"), list)).client(t).wantRefused(t, o.Name, allDoors...)
		}
		wantUnknown(t, o)
	})
}

func TestBadInputStartsNothing(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		list := writeFile(t, tempPath(t, "list"), "site.test\nsite..test\n")
		config := writeFile(t, tempPath(t, "config.yaml"), "quiet: true\nalow: [site.test]\n")
		for _, test := range []struct{ flags, mentions []string }{
			{[]string{"--allow-file", "/no/such/list"}, []string{"/no/such/list"}},
			{[]string{"--allow", ""}, []string{"--allow"}},
			{[]string{"--deny", "site.test:70000"}, []string{"--deny", "70000"}},
			{[]string{"--allow-file", list}, []string{list + ":2", "site..test"}},
			{[]string{"--config", config}, []string{config + ":2", "alow", `"allow"`}},
			{[]string{"--mode", "nets"}, []string{"nets"}},
			{[]string{"--alow", "site.test"}, []string{"--alow"}},
			{[]string{"--log", "/no/such/log"}, []string{"/no/such/log"}},
		} {
			wantFailure(t, s.run(t, test.flags, "echo", "ran"), test.mentions...)
		}
	})
}

func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		messy := fmt.Sprintf("ONE.%s # first\r\n\r\n# %s\r\n \t\"two.%[1]s\" \r\n'three.%[1]s'", o.Name, denied.Name)
		for name, list := range map[string]string{
			"clean":    fmt.Sprintf("one.%s\ntwo.%[1]s\nthree.%[1]s\n", o.Name),
			"messy":    messy,
			"BOM":      "\ufeff" + messy,
			"UTF-16LE": encodeUTF16(messy, binary.LittleEndian),
			"UTF-16BE": encodeUTF16(messy, binary.BigEndian),
		} {
			t.Run(name, func(t *testing.T) {
				c := s.enter(t, "--allow-file", writeFile(t, tempPath(t, "list"), list)).client(t)
				for _, label := range []string{"one.", "two.", "three."} {
					c.wantReach(t, o, label+o.Name, viaHTTP)
				}
				c.wantRefused(t, denied.Name, viaHTTP)
			})
		}
		wantUnknown(t, denied)
	})
}

func TestRulesAddUpAcrossLayers(t *testing.T) {
	each(t, func(t *testing.T, s setup) {
		o, denied := testenv.NewOrigin(t).HTTP(nil), testenv.NewOrigin(t).HTTP(nil)
		config := writeFile(t, tempPath(t, "config.yaml"), fmt.Sprintf("allow: [file.%s]\ndeny: [%s]\n", o.Name, denied.Name))
		cmd := s.command(t, append(allow("flag."+o.Name, denied.Name), "--config", config, "--deny", "other.test"), probe(t), "sockets")
		writeFile(t, cmd.Dir+"/postern.yaml", "allow: [unnamed."+o.Name+"]\n")
		c := enter(t, withEnv(cmd, "POSTERN_ALLOW=variable."+o.Name, `POSTERN_POLICY={"allow": ["inline.`+o.Name+`"], "deny": []}`)).client(t)

		c.wantRefused(t, denied.Name, viaHTTP)
		c.wantRefused(t, "unnamed."+o.Name, viaHTTP)
		wantUnknown(t, denied)
		wantUnknown(t, o)
		for _, layer := range []string{"file.", "flag.", "variable.", "inline."} {
			c.wantReach(t, o, layer+o.Name, viaHTTP)
		}
	})
}

func TestCheckLooksNothingUp(t *testing.T) {
	eachUser(t, "", func(t *testing.T, s setup) {
		o := testenv.NewOrigin(t).HTTP(nil)
		for dest, status := range map[string]int{o.Name + ":443": 0, o.Name + ":22": 1} {
			got := testenv.Run(t, s.user.Command(t, testenv.Postern(t), "check", "--allow", o.Name, dest))
			if got.Status != status {
				t.Errorf("%s: want exit status %d, got %v", dest, status, got)
			}
			wantContains(t, got.Stdout, dest)
		}
		wantUnknown(t, o)
	})
}
