package hookonce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime"
	"strings"
)

// Wrap is [Receiver.Handle] for an existing HTTP handler. next gets the request
// with its body unread, and the delivery from [FromContext].
//
// Nothing that next writes is sent before it returns, so a late panic cannot
// follow a 200. A 2xx completes the event, and any other status leaves it open.
// Writing nothing means 200, unless the context has run out or the caller
// is echo.WrapMiddleware, where a failed handler writes nothing too.
func (rc *Receiver) Wrap(next http.Handler) http.Handler {
	if next == nil {
		panic("hookonce: Wrap needs an http.Handler")
	}
	underEcho := calledByEchoMiddleware()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rc.serve(w, r, &wrappedCall{next: next, request: r, response: heldResponse{outer: w}, underEcho: underEcho})
	})
}

// calledByEchoMiddleware reports whether the nearest caller from echo is its
// WrapMiddleware, which calls Wrap for each request. That adapter keeps a handler's
// error to itself until we have returned. The request and the writer look the same
// as after a silent success, so the call stack is the only sign.
func calledByEchoMiddleware() bool {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for {
		frame, more := frames.Next()
		if strings.Contains(frame.File, "labstack/echo") {
			return strings.Contains(frame.Function, "WrapMiddleware")
		}
		if !more {
			return false
		}
	}
}

// wrappedCall is the Handler for one request to a wrapped http.Handler.
type wrappedCall struct {
	next      http.Handler
	request   *http.Request
	response  heldResponse
	underEcho bool
	answered  bool // next has returned with an answer
}

func (c *wrappedCall) HandleDelivery(ctx context.Context, d *Delivery) error {
	r := c.request.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(d.Body))
	c.next.ServeHTTP(&c.response, r)

	if c.response.status == 0 {
		if err := c.silenceFault(ctx); err != nil {
			return err
		}
		c.response.status = http.StatusOK
	}
	c.answered = true
	if c.response.status/100 != 2 {
		return fmt.Errorf("the wrapped handler answered %d", c.response.status)
	}
	return nil
}

// answerFits reports whether next's answer is right for the final outcome, which
// a CompleteTx can turn either way.
func (c *wrappedCall) answerFits(o Outcome) bool {
	return c.answered && o != OutcomeDuplicate && (c.response.status/100 != 2 || o != OutcomeFailed)
}

// silenceFault says why writing nothing does not mean success this time.
func (c *wrappedCall) silenceFault(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("the wrapped handler wrote nothing, and its context has ended: %w", err)
	}
	if c.underEcho {
		return errors.New("the handler wrote nothing under echo.WrapMiddleware: it returned an error, or must write a status")
	}
	// An adapter that calls gin's Next lets the handler write past us.
	if outer, ok := c.response.outer.(interface{ Status() int }); ok && outer.Status() >= http.StatusMultipleChoices {
		return fmt.Errorf("the wrapped handler answered %d on the framework's own writer", outer.Status())
	}
	return nil
}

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

// Flush fixes the status, as a real flush would, and sends nothing.
func (h *heldResponse) Flush() { h.WriteHeader(http.StatusOK) }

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
