//go:build linux

package conformance

import (
	"encoding/binary"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/testenv"
)

func TestOddPathsStayHidden(t *testing.T) {
	eachMounting(t, func(t *testing.T, s setup) {
		w := newSite(t, s, "mkdir -p d/real/sub; ln -s real/sub d/link; echo open >open; cd d\n"+
			"echo hidden | tee 'Tax\u00a0- 1' 'a\u200eb' slashes 'No #1' 'end ' real/up 'json\u200b'")
		dir := w.path("work/d")
		const script = `can 'grep open open'; for f in d/*1 d/a*b d/slashes d/end* d/real/up d/json*; do $0 'grep hidden "$f"'; done`
		w.check("", strings.Replace(script, "$0", "can", 1))

		config := "deny_read: [\n\u00a0\u00a0\"" + dir + "/Tax\u00a0- 1\",\n  " + dir + "/a\u200eb,\n  /" + dir + "/slashes,\n  'd/end ', d/link/../up\n]\n"
		w.check("--config "+writeFile(t, w.path("work/config"), config), strings.Replace(script, "$0", "cannot", 1),
			"POSTERN_DENY_READ=d/No #1", "POSTERN_POLICY={\"deny_read\": [\"d/json\u200b\"] // why\n}")
	})
}

func TestSrtSettingsWithAMarkKeepTheirPaths(t *testing.T) {
	eachUser(t, "netns", func(t *testing.T, s setup) {
		w := newSite(t, s, "echo hidden >'a\u200eb'; echo open >open")
		settings := writeFile(t, w.path("out/settings"), "\ufeff"+`{"network": {"allowedDomains": [], "deniedDomains": []},
"filesystem": {"denyRead": ["a`+"\u200e"+`b"], "allowWrite": [], "denyWrite": []}}`)
		cmd := s.user.Command(t, testenv.Postern(t), "srt", "--settings", settings, "-c", "cat a*b open 2>/dev/null; true")
		wantClean(t, testenv.Run(t, w.enter(cmd)), "open\n")
	})
}

func TestAMisspeltDenyStartsNothing(t *testing.T) {
	eachMounting(t, func(t *testing.T, s setup) {
		w := newSite(t, s, "echo hidden >'Tax - 1'")
		config := writeFile(t, w.path("work/config"), "\ndeny_read: [\"Tax\u00a0- 1\"]\n")
		w.refuses("--config "+config, config+":2", "U+00A0", `did you mean "Tax - 1"`)
	})
}

func TestUTF16WithoutAMarkIsConvertedAsTheErrorSays(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "iconv")
	for _, c := range []struct{ text, command, want string }{
		{"bücher.test\r\n", `"$0" check --allow-file FILE bücher.test`, "(rule bücher.test)"},
		{"allow: [a.test]\r\n", `"$0" check --config FILE a.test`, "(rule a.test)"},
		{"u:p\r\n", `"$0" run --mode proxy --upstream 127.0.0.1:1 --upstream-credentials FILE echo ran`, "ran"},
		{`{"v":1,"event":"decision","run":"r","decision":"deny","host":"a.test","port":443}` + "\r\n", `"$0" report FILE`, "a.test"},
	} {
		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			dir := testenv.TempDir(t)
			writeFile(t, dir+"/FILE", encodeUTF16(c.text, order)[len("\xff\xfe"):])
			shell := func(script string) testenv.Result {
				cmd := exec.CommandContext(t.Context(), "sh", "-ec", script, testenv.Postern(t))
				cmd.Dir = dir
				return testenv.Run(t, cmd)
			}
			refused := shell(c.command)
			wantFailure(t, refused, "iconv")
			wantContains(t, shell(regexp.MustCompile(`iconv .* > NEW`).FindString(refused.Stderr)+"; mv NEW FILE; "+c.command).Stdout, c.want)
		}
	}
}
