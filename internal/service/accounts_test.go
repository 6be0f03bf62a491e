package service

import (
	"strings"
	"testing"
)

func TestAccounts(t *testing.T) {
	a, err := parseAccounts("\ufeff# the fleet\r\nci:old\r\n\nci:n:e w#\n")
	if err != nil {
		t.Fatal(err)
	}
	for login, want := range map[[2]string]bool{
		{"ci", "old"}: true, {"ci", "n:e w#"}: true,
		{"", ""}: false, {"ci", ""}: false, {"ci", "ol"}: false, {"CI", "old"}: false, {"c", "iold"}: false, {"ci:n", "e w#"}: false,
	} {
		if a.match(login[0], login[1]) != want {
			t.Errorf("%q: want %v", login, want)
		}
	}
}

func TestBadAccountsAreRefusedUnquoted(t *testing.T) {
	for _, text := range []string{"", "# secret", "secret", "secret:", ":secret", "a:b\nsecret", "a:secret\x00", "a:secret\xff", "a:" + strings.Repeat("secret", 50)} {
		if _, err := parseAccounts(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
