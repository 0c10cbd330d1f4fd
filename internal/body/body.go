// Package body reads a request's body in bounded time and memory.
package body

import (
	"io"
	"math"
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

const (
	// The most memory that a body gets before its bytes arrive, with and without a Content-Length.
	announcedReserve, chunkedReserve = 64 << 10, 4 << 10
	// Buffers grow by this factor up to the limit, so that all of them together take 1.25 times the limit.
	growth = 5
)

// Read returns r's body, or an [*http.MaxBytesError] if it is longer than limit.
func Read(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	if r.Body == nil {
		return nil, nil
	}
	source := http.MaxBytesReader(w, r.Body, limit)
	var body []byte
	for {
		if len(body) == cap(body) {
			body = append(make([]byte, 0, nextSize(int64(len(body)), r.ContentLength, limit)), body...)
		}
		n, err := source.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if err == io.EOF {
			return body, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// nextSize leaves one byte spare, in which to find the end of the body.
func nextSize(have, announced, limit int64) int64 {
	size, reserve := announced+1, int64(announcedReserve)
	if have > announced {
		size, reserve = min(limit, math.MaxInt64-1)+1, chunkedReserve
	}
	for size > reserve && size/growth > have {
		size /= growth
	}
	return size
}
