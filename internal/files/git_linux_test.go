package files

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A gitSite is a repository in work, beside a home directory.
type gitSite struct {
	t    *testing.T
	root string
	env  []string
}

func newGitSite(t *testing.T) *gitSite {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs git")
	}
	root := realPath(t.TempDir())
	s := &gitSite{t, root, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + root + "/home",
		"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@a.test", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@a.test",
	}}
	s.sh(".", "mkdir home; repo work")
	return s
}

func (s *gitSite) sh(dir, script string) string {
	s.t.Helper()
	const verbs = `repo() { git init -q --template= "$1"; git -C "$1" commit -q --allow-empty -m first; }
sub() { git -C "$1" -c protocol.file.allow=always submodule -q add "$2" "$3"; git -C "$1" commit -qm sub; }
hooks() { mkdir -p "$(dirname "$1")"; git config -f "$1" core.hooksPath "$2"; }
`
	cmd := exec.Command("sh", "-ec", verbs+script)
	cmd.Dir = filepath.Join(s.root, dir)
	cmd.Env = s.env
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (s *gitSite) configure(text string) {
	s.t.Helper()
	if err := os.WriteFile(s.root+"/work/.git/config", []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s *gitSite) find() (GitPaths, error) {
	return GitSearch{Dir: s.root + "/work", Home: s.root + "/home", Env: s.env}.Find()
}

// resolve takes a path as git would in dir.
func (s *gitSite) resolve(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = s.root + "/" + dir + "/" + path
	}
	route, _ := follow(path)
	return route.real
}

func TestGitSearchAgreesWithGit(t *testing.T) {
	t.Parallel()
	// No case may find a path named "loser". config is the repository's whole config.
	for name, c := range map[string]struct {
		config, script, env string
		in                  string // where git is asked, from work
		files               string // further paths to be found
	}{
		"default":               {files: ".git/config .git/commondir ../home/.gitconfig ../home/.config/git/config /etc/gitconfig"},
		"comment":               {config: "[core] ; a\n# hooksPath = loser\n\thooksPath = mine # ours"},
		"semicolon":             {config: "[core]\nhooksPath=mine;ours"},
		"quotes":                {config: "[core]\nhooksPath = \" my # ; \"own\"\"  hooks  "},
		"escapes":               {config: "[core]\n" + `hooksPath = a\\b\"c\td\ne\b`},
		"continuation":          {config: "[core]\nhooksPath = \\\n mi\\\n  ne \\\n\n"},
		"continued at the end":  {config: "[core]\nhooksPath = mine\\"},
		"continued elsewhere":   {config: "[core]\nhooksPath = mine\npager = x \\\nhooksPath = loser"},
		"backslash in comment":  {config: "[core]\n# x \\\nhooksPath = mine"},
		"case":                  {config: "[CoRe]\nHOOKSPATH = Mine"},
		"one line":              {config: "[user][core] hooksPath = mine"},
		"other sections":        {config: "[core]\nhooksPath = mine\n[core \"\"]\nhooksPath = loser\n[core.x]\nhooksPath = loser\n[x]\nhooksPath = loser"},
		"odd but valid":         {config: "top = 1\n[3d]\nflag\n[a.b \"c\\d\\\"]\"]\ne-1 =\n[-x.]\n[core]\nhooksPath = mine"},
		"Latin-1":               {config: "[user]\nname = Andr\xe9 # \xff\n[branch \"\xe9\"]\n[core]\nhooksPath = caf\xe9"},
		"BOM and CRLF":          {config: "\ufeff[core]\r\n\tbare\t= false\r\n\thooksPath = mi\\\r\nne\r\n"},
		"no-break space":        {config: "[core]\nhooksPath = mine\u00a0"},
		"last wins":             {config: "[core]\nhooksPath = loser\n[core]\nhooksPath = mine", script: "hooks ~/.gitconfig loser"},
		"large":                 {config: strings.Repeat("[branch \"b\"]\nremote = origin\n", 50000) + "[core]\nhooksPath = mine"},
		"home":                  {config: "[core]\nhooksPath = ~/mine"},
		"user":                  {config: "[core]\nhooksPath = ~daemon/mine"},
		"prefix":                {config: "[core]\nhooksPath = %(prefix)/mine"},
		"switched off":          {config: "[core]\nhooksPath = /dev/null"},
		"up from a symlink":     {config: "[core]\nhooksPath = link/../mine", script: "mkdir -p a/b; ln -s a/b link"},
		"from a subdirectory":   {config: "[core]\nhooksPath = mine", script: "mkdir a", in: "a", files: ".git/mine"},
		"linked hook":           {config: "[core]\nhooksPath = mine", script: "mkdir mine; ln -s ../script mine/pre-push", files: "script"},
		"include":               {config: "[core]\nhooksPath = loser\n[include]\npath = ../a/one\npath = ../gone", script: "hooks a/two mine; git config -f a/one include.path two", files: "a/one a/two gone"},
		"after an include":      {config: "[include]\npath = ~/one\n[core]\nhooksPath = mine", script: "hooks ~/one loser", files: "../home/one"},
		"include by a symlink":  {config: "[include]\npath = ../one", script: "hooks two mine; hooks a/two loser; git config -f a/one include.path two; ln -s a/one one", files: "a/one two"},
		"includeIf true":        {config: "[includeIf \"gitdir:**/work/\"]\npath = one", script: "hooks .git/one mine", files: ".git/one"},
		"includeIf false":       {config: "[core]\nhooksPath = mine\n[includeIf \"onbranch:x\"]\npath = one\npath = ../.git/config", script: "hooks .git/one later", files: ".git/one later"},
		"global":                {script: "hooks ~/.gitconfig mine"},
		"XDG":                   {script: "hooks ~/.config/git/config mine"},
		"XDG_CONFIG_HOME":       {script: "hooks x/git/config mine", env: "XDG_CONFIG_HOME={work}/x", files: "x/git/config"},
		"GIT_CONFIG_GLOBAL":     {script: "hooks g mine; hooks ~/.gitconfig later", env: "GIT_CONFIG_GLOBAL={work}/g", files: "g later"},
		"GIT_CONFIG_SYSTEM":     {script: "hooks s mine", env: "GIT_CONFIG_SYSTEM={work}/s GIT_CONFIG_GLOBAL=/dev/null", files: "s"},
		"GIT_CONFIG_COUNT":      {config: "[core]\nhooksPath = later", env: "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=Core.HooksPath GIT_CONFIG_VALUE_0=mine", files: "later"},
		"GIT_CONFIG_PARAMETERS": {env: `GIT_CONFIG_PARAMETERS='core.hooksPath'='it'\''s=mine'`},
		"older parameters":      {env: `GIT_CONFIG_PARAMETERS='core.hooksPath=mine'`},
		"GIT_DIR":               {script: "mv .git other; hooks other/config mine", env: "GIT_DIR={work}/other", files: "other/config"},
		"bare":                  {script: "rm -r .git; git init -q --bare; hooks config mine", files: "config hooks"},
		"config.worktree":       {script: "git config extensions.worktreeConfig true; git config --worktree core.hooksPath mine", files: ".git/config.worktree"},
		"linked work tree": {
			script: "git config extensions.worktreeConfig true; git worktree add -q a/b; git -C a/b config --worktree core.hooksPath mine",
			in:     "a/b", files: "a/b/.git .git/worktrees/b/config.worktree .git/worktrees/b/commondir",
		},
		"in a linked work tree": {
			script: "cd ..; mv work main; git -C main worktree add -q ../work; hooks main/.git/config mine",
			files:  ".git ../main/mine ../main/.git/config ../main/.git/hooks",
		},
		"nested submodule": {
			script: "repo ../i; repo ../o; sub ../o ../i i; sub . ../o lib/config; git -c protocol.file.allow=always submodule -q update --init --recursive; git -C lib/config/i config core.hooksPath mine",
			in:     "lib/config/i", files: "lib/config/.git lib/config/i/.git .git/modules/lib/config/modules/i/config",
		},
		"old submodule in a merge": {
			script: "repo a/old; sub . ./a/old a/old; sed -i '1i <<<<<<< HEAD' .gitmodules",
			in:     "a/old", files: "a/old/.git/config",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newGitSite(t)
			s.sh("work", c.script)
			if c.config != "" {
				s.configure(c.config)
			}
			for setting := range strings.FieldsSeq(c.env) {
				s.env = append(s.env, strings.ReplaceAll(setting, "{work}", s.root+"/work"))
			}
			want := []string{s.resolve("work/"+c.in, s.sh("work/"+c.in, "git rev-parse --git-path hooks"))}
			for path := range strings.FieldsSeq(c.files) {
				want = append(want, s.resolve("work", path))
			}

			found, err := s.find()
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, path := range slices.Concat(found.Paths, found.Configs) {
				got = append(got, s.resolve("work", path))
				if filepath.Base(path) == "loser" {
					t.Errorf("found %q, which git never uses", path)
				}
			}
			for _, path := range want {
				if !slices.Contains(got, path) {
					t.Errorf("%q is not among %q", path, got)
				}
			}
		})
	}
}

func TestGitSearchRefusesWhatGitRefuses(t *testing.T) {
	t.Parallel()
	s := newGitSite(t)
	s.sh("work", "echo '[core' >broken")
	for config, want := range map[string]string{
		"[core]\nhooksPath = \"mine\nbare = false": "config: line 2 is not valid",
		"[core]\nhooksPath = a\\qb":                "config: line 2 is not valid",
		"[core]\nhooksPath mine":                   "config: line 2 is not valid",
		"[core \"x]\nhooksPath = mine":             "config: line 1 is not valid",
		"\xff\xfe[\x00c\x00":                       "config: line 1 is not valid",
		"[include]\npath = ../broken":              "broken: line 1 is not valid",
		"[core]\nhooksPath = ~no-such-user/mine":   "no such user",
	} {
		s.configure(config)
		s.sh("work", "! git rev-parse --git-path hooks")
		if _, err := s.find(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", config, err, want)
		}
	}
	for script, want := range map[string]string{"mkfifo .git/config": "is a pipe", "truncate -s 17M .git/config": "larger than"} {
		s.sh("work", "rm .git/config; "+script)
		if _, err := s.find(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}
