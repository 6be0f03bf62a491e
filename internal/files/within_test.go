package files

import "testing"

func TestWithin(t *testing.T) {
	for _, r := range []struct {
		path string
		dirs []string
		want bool
	}{
		{"/a", []string{"/a"}, true},
		{"/a/b/c", []string{"/x", "/a"}, true},
		{"/a", []string{"/"}, true},
		{"a/b", []string{"a"}, true},
		{"/ab", []string{"/a"}, false},
		{"/a", []string{"/a/b"}, false},
		{"/a", nil, false},
	} {
		if got := Within(r.path, r.dirs...); got != r.want {
			t.Errorf("%s in %q: got %t", r.path, r.dirs, got)
		}
	}
}
