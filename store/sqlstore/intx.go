package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/seam"
)

type attempt = seam.Attempt[*hookonce.Delivery]

// txHandler is what InTx returns. A receiver or worker finds its recorder, so only misuse reaches HandleDelivery.
type txHandler struct {
	seam.Port[seam.Recorder[*hookonce.Delivery]]
}

func (*txHandler) HandleDelivery(ctx context.Context, _ *hookonce.Delivery) error {
	if _, ok := hookonce.FromContext(ctx); !ok {
		return errors.New("sqlstore: InTx needs a receiver or a worker: in a test, pass it to Receiver.Process")
	}
	return errors.New("sqlstore: InTx must be the outermost handler, or work that follows its commit could be lost: put decorators inside it, and do not nest it")
}

func (r *records) inTx(h hookonce.Handler) hookonce.Handler {
	if h == nil {
		panic("sqlstore: InTx needs a Handler")
	}
	handler := new(txHandler)
	handler.Port = seam.Offer[seam.Recorder[*hookonce.Delivery]](handler, func(ctx context.Context, a attempt) (seam.Verdict, error) {
		if a.Store != r.owner {
			return 0, seam.ErrOtherStore
		}
		verdict, err := r.handleInTx(ctx, a, h)
		return verdict, explain("InTx", err)
	})
	return handler
}

type txKey struct{ *records }

func (r *records) txIn(ctx context.Context) any {
	tx, ok := ctx.Value(txKey{r}).(transaction)
	if !ok {
		panic("sqlstore: Tx needs the context of a handler that runs under this store's InTx")
	}
	return tx.native()
}

const (
	// handlerGrace lets a handler see its own timeout before its transaction ends.
	handlerGrace = 500 * time.Millisecond
	// minCommitTime is what a commit gets even if the answer will be late. To cancel it would waste the handler's work.
	minCommitTime = 300 * time.Millisecond
)

func timeToRecord(a attempt) time.Duration { return max(time.Until(a.RecordBy()), minCommitTime) }

func (r *records) handleInTx(ctx context.Context, a attempt, h hookonce.Handler) (seam.Verdict, error) {
	if a.Signature.Key != "" {
		// No replay in this process may slip in between a rollback and keepSignature.
		if id, inFlight := r.signatures.LoadOrStore(a.Signature.Key, a.Signature.Owner); !inFlight {
			defer r.signatures.Delete(a.Signature.Key)
		} else if id != a.Signature.Owner {
			return seam.Reused, nil
		}
	}
	c, committed := &call{ctx: ctx, event: a.Event, signature: a.Signature}, false
	defer func() { // deferred, because h may panic
		switch {
		case c.verdict != seam.Acquired:
		case committed:
			r.sweepWhenDue(ctx, c)
		case c.signature.Key != "":
			r.keepSignature(ctx, a)
		}
	}()
	committed, err := r.runTx(c, a, h)
	return c.verdict, err
}

// runTx is the transaction: begin, write the records, run h, and commit.
func (r *records) runTx(c *call, a attempt, h hookonce.Handler) (committed bool, err error) {
	endTurn, wait := func() {}, time.Until(startBy(a.ClaimBy))
	if r.oneWriter {
		waiting, cancel := context.WithDeadline(c.ctx, a.ClaimBy)
		defer cancel()
		if endTurn, err = r.turn(waiting, &r.turns); err != nil {
			return false, err
		}
		endTurn, wait = sync.OnceFunc(endTurn), time.Until(a.ClaimBy)
		defer endTurn()
	}

	// database/sql binds a transaction to one context, so each step sets a timer that ends it.
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	timer := time.AfterFunc(wait, func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()

	var tx transaction
	if err := r.retry(ctx, func() (err error) {
		if tx, err = r.pool.begin(ctx, a.ClaimBy); err != nil {
			return err
		}
		timer.Reset(time.Until(a.ClaimBy))
		if err = r.takeIn(ctx, tx, c); err != nil {
			tx.close(ctx)
		}
		return err
	}); err != nil {
		return false, confirmed(ctx, err)
	}
	defer tx.close(ctx)

	if c.verdict == seam.Acquired {
		if r.oneWriter { // a handler that ignores its context must not keep the turn
			defer context.AfterFunc(ctx, endTurn)()
		}
		timer.Reset(a.Timeout + handlerGrace)
		succeeded := a.Run(context.WithValue(c.ctx, txKey{r}, tx), h.HandleDelivery)
		timer.Reset(timeToRecord(a))
		if !succeeded {
			return false, nil
		}
	}
	// A call that lost commits too, because it may have written a new signature's record.
	if err := confirmed(ctx, tx.commit(ctx)); err != nil {
		return false, fmt.Errorf("commit: %w", err)
	}
	return true, nil
}

// takeIn writes c's records in tx, and sets c's verdict.
func (r *records) takeIn(ctx context.Context, tx transaction, c *call) error {
	if c.event.Key == "" { // a test delivery has no record
		c.verdict = seam.Acquired
		return nil
	}
	if err := r.take(ctx, tx, []*call{c}); err != nil || c.verdict != 0 {
		return err
	}
	return c.look(ctx, tx, r.look)
}

// keepSignature writes again the signature's record that a rollback has undone.
// Without it a replay could run under another id, and the real retry after it.
func (r *records) keepSignature(ctx context.Context, a attempt) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeToRecord(a))
	defer cancel()
	if err := r.queue.do(&call{ctx: ctx, kind: &r.urgentClaims, event: a.Signature}); err != nil {
		seam.Logger(ctx).WarnContext(ctx, "sqlstore could not record the signature of a failed attempt", "error", err.Error())
	}
}
