package service

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
)

// admin is the port for probes and scrapers. It changes nothing and names no
// host, so it asks for no password. A nil one does nothing.
type admin struct {
	listener net.Listener
	server   http.Server
}

func listenAdmin(addr string) (*admin, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w", err)
	}
	return &admin{listener, http.Server{
		ReadTimeout: adminTimeout, WriteTimeout: adminTimeout, IdleTimeout: adminIdle,
		MaxHeaderBytes: maxAdminHeader, ErrorLog: log.New(io.Discard, "", 0),
	}}, nil
}

func (a *admin) addr() netip.AddrPort { return a.listener.Addr().(*net.TCPAddr).AddrPort() }

// serve answers in a goroutine that close ends.
func (a *admin) serve(s *Service) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if s.draining.Load() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(s.exposition())
	})
	a.server.Handler = mux
	go func() { _ = a.server.Serve(a.listener) }()
}

func (a *admin) close() {
	if a != nil {
		a.server.Close()
		a.listener.Close()
	}
}
