// Package body reads a request's body in bounded time and memory.
package body

import (
	"net/http"
	"reflect"
	"time"
)

// Timeout is the longest that a sender may take over its body. No provider waits that long for an answer.
const Timeout = 25 * time.Second

// LimitTime makes reads of r's body fail after Timeout. It leaves a server's own shorter limit alone.
func LimitTime(w http.ResponseWriter, r *http.Request) {
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && 0 < server.ReadTimeout && server.ReadTimeout <= Timeout {
		return
	}
	for w != nil {
		if connection, ok := w.(interface{ SetReadDeadline(time.Time) error }); ok {
			_ = connection.SetReadDeadline(time.Now().Add(Timeout)) // the read reports a broken connection
			return
		}
		w = unwrap(w)
	}
}

// unwrap returns the writer that w wraps, or nil. Unlike [http.ResponseController]
// it sees through the usual hand-written wrapper, which embeds a writer and has no Unwrap.
func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return wrapper.Unwrap()
	}
	if v := reflect.Indirect(reflect.ValueOf(w)); v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			if field := v.Field(i); field.Type() == reflect.TypeFor[http.ResponseWriter]() && field.CanInterface() {
				inner, _ := reflect.TypeAssert[http.ResponseWriter](field)
				return inner
			}
		}
	}
	return nil
}
