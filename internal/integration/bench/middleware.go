package main

import (
	"bytes"
	"io"
	"net/http"

	goccy "github.com/goccy/go-json"

	"github.com/hookonce/hookonce/hooktest"
)

// statusWriter is a response writer that costs nothing.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header         { return w.header }
func (w *statusWriter) Write(p []byte) (int, error) { return len(p), nil }
func (w *statusWriter) WriteHeader(status int)      { w.status = status }

// serving is a side that gives each pass a new handler, so that every event is new.
func serving(requests []request, status int, newHandler func() http.Handler) side {
	var body bytes.Reader
	r, w := &http.Request{Method: http.MethodPost}, &statusWriter{header: http.Header{}}
	r.Body = io.NopCloser(&body)
	return func() func() {
		h := newHandler()
		return func() {
			for _, next := range requests {
				body.Reset(next.body)
				r.Header, r.ContentLength, w.status = next.header, int64(len(next.body)), 0
				h.ServeHTTP(w, r)
				expect(w.status, status)
			}
		}
	}
}

func (p provider) typed() http.Handler { return p.receiver().Handle(router(nil)) }

func (b *bench) middleware() {
	b.table("The whole middleware", "Provider", "Body", "Time", "Faster than the usual handler", "The same, `data` first", "With goccy")
	for _, p := range providers {
		for _, size := range append([]int{sampleSize}, sizes...) {
			usual := func() http.Handler { return p.usual(size == sampleSize) }
			withGoccy := func() http.Handler { return p.receiver().Handle(router(goccy.Unmarshal)) }
			in := b.requests(p, size, true, hooktest.Secret)
			t := b.medians(len(in), serving(in, 204, p.typed), serving(in, 204, usual), serving(in, 204, withGoccy))
			dataFirst := ""
			if size != sampleSize {
				in = b.requests(p, size, false, hooktest.Secret)
				late := b.medians(len(in), serving(in, 204, p.typed), serving(in, 204, usual))
				dataFirst = ratio(late[1], late[0])
			}
			b.row(p.name, sizeName(size), t[0].String(), ratio(t[1], t[0]), dataFirst, ratio(t[1], t[2]))
		}
	}
}

func (b *bench) refusals() {
	b.table("Duplicates and forgeries", "Provider", "Body", "Duplicate", "Faster than the usual handler", "Forgery", "Faster than the usual handler")
	for _, p := range providers {
		for _, size := range []int{1 << 10, 64 << 10} {
			ours, usual := p.typed(), p.usual(false)
			sameOurs, sameUsual := func() http.Handler { return ours }, func() http.Handler { return usual }
			in, forged := b.requests(p, size, true, hooktest.Secret), b.requests(p, size, true, "whsec_forged")
			t := b.medians(len(in),
				serving(in, 204, sameOurs), serving(in, 204, sameUsual), serving(forged, 401, sameOurs), serving(forged, 401, sameUsual))
			b.row(p.name, sizeName(size), t[0].String(), ratio(t[1], t[0]), t[2].String(), ratio(t[3], t[2]))
		}
	}
}
