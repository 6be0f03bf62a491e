//go:build real

// Client is the Windows program that the tests run under postern.
//
//	client get URL...   prints each body, or "refused"; obeys the proxy variables
//	client env          prints the environment
//	client args ARG...  prints each argument on a line
//	client exit N
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "get":
		for _, url := range args {
			get(url)
		}
	case "env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "args":
		fmt.Println(strings.Join(args, "\n"))
	case "exit":
		status, _ := strconv.Atoi(args[0])
		os.Exit(status)
	}
}

func get(url string) {
	response, err := http.Get(url)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		fmt.Println("refused")
		return
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		fmt.Println("refused")
		return
	}
	_, _ = io.Copy(os.Stdout, response.Body)
}
