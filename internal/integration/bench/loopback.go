package main

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/hookonce/hookonce/hooktest"
)

const connections = 16

func (b *bench) loopback() {
	b.table("Over loopback HTTP, 16 connections", "Provider", "Body", "Time", "Faster than the usual handler", "A handler that only drains the body")
	drain := func() http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			must(io.Copy(io.Discard, r.Body))
			w.WriteHeader(http.StatusNoContent)
		})
	}
	var current atomic.Pointer[http.Handler]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*current.Load()).ServeHTTP(w, r)
	}))
	defer server.Close()
	var clients [connections]client
	for i := range clients {
		conn := must(net.Dial("tcp", server.Listener.Addr().String()))
		defer conn.Close()
		clients[i] = client{conn, bufio.NewReader(conn)}
	}

	for _, p := range providers {
		for _, size := range []int{1 << 10, 16 << 10} {
			wire := onTheWire(server.URL, b.requests(p, size, true, hooktest.Secret))
			sending := func(newHandler func() http.Handler) side {
				return func() func() {
					current.Store(new(newHandler()))
					return func() { share(len(wire), connections, func(c, i int) { clients[c].send(wire[i]) }) }
				}
			}
			t := b.medians(len(wire), sending(p.typed), sending(func() http.Handler { return p.usual(false) }), sending(drain))
			b.row(p.name, sizeName(size), t[0].String(), ratio(t[1], t[0]), ratio(t[1], t[2]))
		}
	}
}

func onTheWire(url string, requests []request) (wire [][]byte) {
	for _, next := range requests {
		r := must(http.NewRequest(http.MethodPost, url, bytes.NewReader(next.body)))
		r.Header = next.header
		var text bytes.Buffer
		check(r.Write(&text))
		wire = append(wire, text.Bytes())
	}
	return wire
}

// A client sends ready-made bytes, since it shares the machine's cores with the server.
type client struct {
	conn    net.Conn
	answers *bufio.Reader
}

func (c client) send(request []byte) {
	must(c.conn.Write(request))
	line := must(c.answers.ReadSlice('\n'))
	expect(string(line), "HTTP/1.1 204 No Content\r\n")
	for len(line) > len("\r\n") {
		line = must(c.answers.ReadSlice('\n'))
	}
}
