package proxy_test

import (
	"fmt"
	"log"
	"net/http"
	"net/url"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/proxy"
)

func Example() {
	rule, err := allowlist.ParseRule("allowed.test")
	if err != nil {
		log.Fatal(err)
	}
	server, err := proxy.New(proxy.Options{Report: func(e proxy.Event) {
		if d, ok := e.(proxy.Decision); ok && d.Verdict == proxy.VerdictDeny && d.Via == proxy.ViaHTTP {
			fmt.Println(d.Verdict, d.Host, "-", d.Reason)
		}
	}})
	if err != nil {
		log.Fatal(err)
	}
	server.SetPolicy(allowlist.New(allowlist.Options{Allow: []allowlist.Rule{rule}}))
	addr, err := server.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: addr.String()})}}
	response, err := client.Get("http://other.test")
	if err != nil {
		log.Fatal(err)
	}
	response.Body.Close()
	server.Close()
	fmt.Println(response.Status)
	// Output:
	// deny other.test - no rule
	// 403 Forbidden
}
