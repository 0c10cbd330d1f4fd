package hookonce

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// An Attempt is one try at one event, as a [Recorder] gets it.
type Attempt struct {
	Delivery *Delivery
	// Event is the record that says "done". It has no key for a test delivery.
	Event Record
	// Signature is a claim on the signed message. It has a key only where [Rules.UnsignedID]
	// calls for one. It should outlast a rollback, or a replay could run under another id.
	Signature Record
	// ClaimBy is when to stop waiting for the store, so that the provider gets its answer in time.
	ClaimBy time.Time
	// Timeout is how long [Attempt.Run] lets the handler run.
	Timeout time.Duration

	deduper *deduper
	owner   string // empty while there is no claim

	started, received, claimed time.Time // when the request began, had its whole body, and won its claim
	limit                      time.Time // if not zero, the caller's own deadline for the handler

	outcome Outcome // of Run
	cause   error

	usedTx    atomic.Bool // the handler has called CompleteClaim
	written   atomic.Bool // that call wrote the record
	duplicate atomic.Bool // that call found that another attempt had completed the event
	ended     atomic.Bool // the handler has returned
}

// Run calls h, and reports whether it succeeded. The receiver or worker reports the error.
// A panic passes through, so roll back in a deferred call.
func (a *Attempt) Run(ctx context.Context, h Handler) bool {
	a.outcome, a.cause = a.deduper.run(ctx, a, h)
	return a.cause == nil
}

// RecordBy returns the deadline for a commit that starts now, after [Attempt.Run].
func (a *Attempt) RecordBy() time.Time { return a.deduper.deadline(a, recording) }

func (a *Attempt) success() Outcome {
	if a.Event.Key == "" {
		return OutcomeTest
	}
	return OutcomeHandled
}

type attemptKey struct{}

// FromContext returns the delivery in a context that a [Receiver] or a [Worker] gave to a handler.
func FromContext(ctx context.Context) (*Delivery, bool) {
	if a, ok := ctx.Value(attemptKey{}).(*Attempt); ok {
		return a.Delivery, true
	}
	return nil, false
}

// CompleteClaim is for authors of stores who want to offer a CompleteTx. That is a call
// which records the handler's event as done inside the handler's own transaction.
//
// write must record key as done for the time keep, in that transaction, and return true.
// If the key is already done, it must return false. CompleteClaim then returns
// [ErrDuplicate], the transaction must roll back, and the receiver answers 204 whatever
// the handler returns. If ctx is not that of a running handler, CompleteClaim returns
// [ErrNotClaimed].
//
// A handler that returns nil although its record did not commit counts as failed.
func CompleteClaim(ctx context.Context, write func(key string, keep time.Duration) (written bool, err error)) error {
	a, ok := ctx.Value(attemptKey{}).(*Attempt)
	if !ok || a.owner == "" || a.ended.Load() {
		return fmt.Errorf("%w: use the context that a Receiver or a Worker gave to a running handler; there is no claim under InTx or for a test delivery", ErrNotClaimed)
	}
	a.usedTx.Store(true)
	switch written, err := write(a.Event.Key, a.Event.TTL); {
	case err != nil:
		return err
	case written:
		a.written.Store(true)
		return nil
	case a.written.Load():
		// The record may be this attempt's own and about to roll back.
		// To call that a duplicate would acknowledge an event that had no effect.
		return errors.New("hookonce: this attempt has already recorded its event as done: do so once in a transaction")
	}
	a.duplicate.Store(true)
	return ErrDuplicate
}
