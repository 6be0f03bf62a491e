// Package stress holds only tests, which put the built binary under load and
// faults inside package testenv. They are small unless the flag -full is given.
// They assert what arrives and what is left over, and never how long it takes.
package stress
