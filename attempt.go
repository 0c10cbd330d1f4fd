package hookonce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce/internal/deadline"
)

// An attempt is one try at one event, and the context that its handler is given.
type attempt struct {
	deadline.Context
	delivery   *Delivery
	key, owner string // empty for a test delivery, which is never claimed
	keep       time.Duration

	// The deadlines of the store calls around the handler share this allocation.
	claiming, settling deadline.Context

	marked    atomic.Bool // CompleteClaim has marked the event done
	duplicate atomic.Bool // CompleteClaim found that another attempt had
	ended     atomic.Bool // the handler has returned
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// run calls the handler and names what came of it.
func (a *attempt) run(parent context.Context, h Handler, timeout time.Duration, limit time.Time) (Outcome, error) {
	end := time.Now().Add(timeout)
	if !limit.IsZero() && limit.Before(end) {
		end = limit
	}
	a.Init(parent, end)
	defer a.Cancel()
	defer a.ended.Store(true)

	err := h.HandleDelivery(a, a.delivery)
	if a.duplicate.Load() {
		return OutcomeDuplicate, nil
	}
	if err == nil {
		return OutcomeHandled, nil
	}
	if onlyNoHandler(err) {
		return OutcomeNoHandler, err
	}
	if Code(err) == Code(ErrDecodeFailed) {
		return OutcomeFailed, err
	}
	return OutcomeFailed, fmt.Errorf("%w: %w", ErrHandlerFailed, err)
}

// onlyNoHandler reports whether err has no cause but ErrNoHandler. That can be
// acknowledged, so a real failure that is joined to it must not pass.
func onlyNoHandler(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk that errors.As would do
	case interface{ Unwrap() error }:
		return onlyNoHandler(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		causes := wrapper.Unwrap()
		return len(causes) > 0 && !slices.ContainsFunc(causes, func(cause error) bool { return !onlyNoHandler(cause) })
	}
	return errors.Is(err, ErrNoHandler)
}

// FromContext returns the delivery in a context that a [Receiver] gave to a handler.
func FromContext(ctx context.Context) (*Delivery, bool) {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return a.delivery, true
	}
	return nil, false
}

// CompleteClaim is for authors of stores, to build a CompleteTx on: a call that
// marks the handler's event done inside the handler's own transaction.
//
// mark must record key as done for keep in that transaction and return true, or
// return false if a done record exists. Then CompleteClaim returns [ErrDuplicate],
// the transaction must roll back, and the receiver answers 204 whatever the
// handler returns. Outside a claimed delivery it returns [ErrNotClaimed].
//
// A handler that succeeds although its mark did not commit counts as failed.
func CompleteClaim(ctx context.Context, mark func(key string, keep time.Duration) (marked bool, err error)) error {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if !ok || a.key == "" || a.ended.Load() {
		return fmt.Errorf("%w: use the context that a Receiver gave to a running handler; a test delivery has no claim", ErrNotClaimed)
	}
	switch marked, err := mark(a.key, a.keep); {
	case err != nil:
		return err
	case marked:
		a.marked.Store(true)
		return nil
	case a.marked.Load():
		// The record may be this attempt's own and about to roll back.
		// To call that a duplicate would acknowledge an event that had no effect.
		return errors.New("hookonce: this attempt has already marked its event done: do so once in a transaction")
	}
	a.duplicate.Store(true)
	return ErrDuplicate
}
