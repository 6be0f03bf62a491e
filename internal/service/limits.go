package service

import "time"

const (
	// closeTimeout bounds the last lines of the log, whose file server may have stalled.
	// It outlasts the journal's own wait for two readers that take nothing.
	closeTimeout = 4 * time.Second
	// adminTimeout bounds a request to the admin port, and its answer.
	adminTimeout = 10 * time.Second
	// adminIdle outlasts the usual interval between scrapes.
	adminIdle = 2 * time.Minute
	// maxAdminHeader is ample for a probe or a scraper with a bearer token.
	maxAdminHeader = 16 << 10
	// maxAccountsFile holds thousands of accounts, and ends the reading of a device.
	maxAccountsFile = 1 << 20
	// maxCAFile holds any chain of certificates.
	maxCAFile = 1 << 20
	// maxCredential is the longest user or password that SOCKS5 can carry.
	maxCredential = 255
	// maxRefusals bounds the lines, and so the memory, that strangers can cause.
	maxRefusals = 100
)
