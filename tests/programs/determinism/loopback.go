// An HTTP server on any free port, and a client in a process of its own.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func client(address string) {
	var group sync.WaitGroup
	start := time.Now()
	for _, size := range []int{10, 5000, 1000000} {
		group.Add(1)
		go func(size int) {
			defer group.Done()
			for round := 0; round < 3; round++ {
				response := must(http.Get(fmt.Sprintf("http://%s/%d", address, size)))
				length := must(io.Copy(io.Discard, response.Body))
				response.Body.Close()
				fmt.Println(length, response.Header.Get("Client"), time.Since(start))
			}
		}(size)
	}
	group.Wait()
}

func main() {
	if len(os.Args) > 1 {
		client(os.Args[1])
		return
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		out.Header().Set("Client", in.RemoteAddr)
		out.Write(bytes.Repeat([]byte{'x'}, must(strconv.Atoi(in.URL.Path[1:]))))
	}))
	fmt.Print(string(must(exec.Command(os.Args[0], listener.Addr().String()).Output())))
}
