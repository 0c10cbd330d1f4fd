package hookonce

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce/internal/seam"
)

// An attempt is one try at one event. The handler's context carries it.
type attempt struct {
	delivery     *Delivery
	key          string // empty for a test delivery
	owner        string // empty while there is no claim
	keep         time.Duration
	needsHandler bool
	signature    seam.Claim // has no key where the event id is signed

	started, received, claimed time.Time // when the request began, had its whole body, and won its claim
	limit                      time.Time // if not zero, the caller's own deadline for the handler

	usedTx    atomic.Bool // the handler has called CompleteClaim
	written   atomic.Bool // that call wrote the record
	duplicate atomic.Bool // that call found that another attempt had completed the event
	ended     atomic.Bool // the handler has returned
}

func (a *attempt) success() Outcome {
	if a.key == "" {
		return OutcomeTest
	}
	return OutcomeHandled
}

// NeedsHandler serves [seam.NeedsHandler].
func (a *attempt) NeedsHandler() bool { return a.needsHandler }

// FromContext returns the delivery in a context that a [Receiver] or a [Worker] gave to a handler.
func FromContext(ctx context.Context) (*Delivery, bool) {
	if a, ok := ctx.Value(seam.AttemptKey{}).(*attempt); ok {
		return a.delivery, true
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
	a, ok := ctx.Value(seam.AttemptKey{}).(*attempt)
	if !ok || a.owner == "" || a.ended.Load() {
		return fmt.Errorf("%w: use the context that a Receiver or a Worker gave to a running handler; there is no claim under InTx or for a test delivery", ErrNotClaimed)
	}
	a.usedTx.Store(true)
	switch written, err := write(a.key, a.keep); {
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
