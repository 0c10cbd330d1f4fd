package hookonce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
)

// Wrap is like [Receiver.Handle], but for an HTTP handler that you already have. That
// handler gets the request with its body unread, and the delivery from [FromContext].
//
//	mux.Handle("/webhooks/lumeo", rc.Wrap(existing))
//
// The event counts as handled only if next writes a 2xx. After any other status, the
// provider's retry runs next again. If next writes nothing, the answer is 500, so end a
// success with:
//
//	w.WriteHeader(http.StatusNoContent)
//
// Nothing that next writes is sent before it returns, so a late panic cannot follow a 200.
func (rc *Receiver) Wrap(next http.Handler) http.Handler {
	if next == nil {
		panic("hookonce: Wrap needs an http.Handler")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held := &heldResponse{outer: w}
		rc.serve(w, r, HandlerFunc(func(ctx context.Context, d *Delivery) error {
			inner := r.WithContext(ctx)
			inner.Body = io.NopCloser(bytes.NewReader(d.Body))
			next.ServeHTTP(held, inner)
			return held.fault()
		}), func(w http.ResponseWriter, res Result) int {
			// A CompleteTx or a panic can overturn what next wrote.
			succeeded := res.Outcome == OutcomeHandled || res.Outcome == OutcomeTest
			if held.status != 0 && (succeeded || res.Outcome == OutcomeFailed && held.status/100 != 2) {
				return held.send()
			}
			return rc.answer(w, res)
		})
	})
}

var errSilence = errors.New("the wrapped handler wrote no status, which counts as a failure: when it succeeds, it must call w.WriteHeader(http.StatusNoContent) on the writer that Wrap gave it")

// heldResponse collects an answer. It has no Unwrap, which would let a handler
// reach the connection.
type heldResponse struct {
	outer  http.ResponseWriter
	header http.Header // nil until asked for
	status int
	body   []byte
}

func (h *heldResponse) Header() http.Header {
	if h.header == nil {
		h.header = h.outer.Header().Clone()
	}
	return h.header
}

func (h *heldResponse) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as net/http does
	}
	informational := status < 200 && status != http.StatusSwitchingProtocols
	if h.status == 0 && !informational {
		h.status = status
	}
}

func (h *heldResponse) Write(p []byte) (int, error) {
	h.WriteHeader(http.StatusOK)
	h.body = append(h.body, p...)
	return len(p), nil
}

// Flush does nothing. It must not imply 200, since middleware flushes after a failed handler too.
func (*heldResponse) Flush() {}

func (h *heldResponse) fault() error {
	switch h.status / 100 {
	case 0:
		return errSilence
	case 2:
		return nil
	}
	return fmt.Errorf("the wrapped handler answered %d", h.status)
}

func (h *heldResponse) send() (status int) {
	if h.header != nil {
		clear(h.outer.Header())
		maps.Copy(h.outer.Header(), h.header)
	}
	h.outer.WriteHeader(h.status)
	if len(h.body) > 0 {
		_, _ = h.outer.Write(h.body) // a sender that has gone will retry
	}
	return h.status
}
