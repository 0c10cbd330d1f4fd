package hookonce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Handle returns an HTTP handler that passes each authentic, new event to h. It
// answers 2xx only if h has succeeded for the event, now or earlier, if the
// delivery is a test, or if the type has no handler and [Rules.AckUnhandled] is set.
//
// h's context has the request's values and deadline, and lasts up to [Config.Timeout]
// even if the sender hangs up. A panic in h frees the event and goes on to the
// server, whose recovery must not answer 2xx.
//
// Handle panics if h is nil, or a [Router] whose topics are all another provider's.
func (rc *Receiver) Handle(h Handler) http.Handler {
	if h == nil {
		panic("hookonce: Handle needs a Handler")
	}
	if err := rc.checkRouter(h); err != nil {
		panic(err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { rc.serve(w, r, h) })
}

func (rc *Receiver) serve(w http.ResponseWriter, r *http.Request, h Handler) {
	res := rc.newResult()
	defer rc.report(r.Context(), &res, time.Now())
	defer func() {
		if res.Outcome == OutcomePanicked && recoveryMayAcknowledge(w, h) {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}()

	if d, now, err := rc.admit(w, r); err != nil {
		res.Outcome, res.Err = OutcomeRejected, err
	} else {
		// A handler that outlasts the provider's patience must still finish, or
		// it would be cancelled on every attempt.
		limit, _ := r.Context().Deadline()
		res.Delivery = d
		res.Outcome, res.Err = rc.dedupe(context.WithoutCancel(r.Context()), d, h, now, limit)
	}
	if wrapped, ok := h.(*wrappedCall); ok && wrapped.answerFits(res.Outcome) {
		res.Status = wrapped.response.send()
		return
	}
	res.Status = rc.answer(w, &res)
}

// recoveryMayAcknowledge reports whether the framework could answer a panic with 200.
func recoveryMayAcknowledge(w http.ResponseWriter, h Handler) bool {
	// echo's recovery answers into the held response, and leaves the real one silent.
	if wrapped, ok := h.(*wrappedCall); ok && wrapped.underEcho {
		return true
	}
	// gin's sets no status for a panic that looks like a lost connection.
	// Its writer only notes ours, so a recovery can still change it.
	_, isGin := w.(interface{ WriteHeaderNow() })
	return isGin
}

// admit reads and verifies a request, and returns the time of the check.
func (rc *Receiver) admit(w http.ResponseWriter, r *http.Request) (*Delivery, time.Time, error) {
	if r.Method != http.MethodPost {
		return nil, time.Time{}, fmt.Errorf("%w: got %.10q: a redirect upstream may have changed the POST", ErrMethodNotAllowed, r.Method)
	}
	body, err := readBody(w, r, rc.config.MaxBodyBytes)
	if err != nil {
		return nil, time.Time{}, err
	}
	now := time.Now() // after the read, or a slow sender could stretch the tolerance
	d, err := rc.verifier.VerifyAt(now, r.Header, body)
	return d, now, err
}

// maxReserve is the most memory that a Content-Length gets before bytes arrive.
const maxReserve = 64 << 10

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrBodyTooLarge, limit)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxReserve)+bytes.MinRead))
	var err error
	if r.Body != nil {
		_, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrBodyTooLarge, tooLarge.Limit)
	}
	// When a sender breaks off, net/http reports an error, never a clean end.
	if errors.Is(err, http.ErrBodyReadAfterClose) || err == nil && int64(body.Len()) < r.ContentLength {
		return nil, fmt.Errorf("%w: an earlier layer has read the body: put the receiver before it", ErrBodyAlreadyRead)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBodyUnreadable, err)
	}
	return body.Bytes(), nil
}

// answer writes our own answer, which holds the code and nothing else.
func (rc *Receiver) answer(w http.ResponseWriter, res *Result) (status int) {
	if rc.acknowledges(res.Outcome) {
		w.WriteHeader(http.StatusNoContent)
		return http.StatusNoContent
	}
	failure, _ := errors.AsType[*codedError](res.Err)
	switch failure {
	case ErrMethodNotAllowed:
		w.Header().Set("Allow", http.MethodPost)
	case ErrInProgress:
		w.Header().Set("Retry-After", strconv.Itoa(int(rc.claimTTL().Seconds())))
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(failure.status)
	_, _ = io.WriteString(w, failure.code) // a sender that has gone will retry
	return failure.status
}
