// Package inside holds the tests that run in a guest, where they change the
// kernel itself. The package above builds them, with the tag guest.
package inside
