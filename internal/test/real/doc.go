// Package real gathers the tests that need a large outside program, one
// directory for each. They carry the build tag real, so that "make test" stays
// quick; "make test-real" installs what they need and runs them.
package real
