package inbox

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/key"
)

// An attempt has its Timeout, then grace in which to commit, and is then left behind. Its lease lasts
// leaseMargin longer than the Timeout, which also covers taking the lease and saving the result.
const (
	grace            = time.Second
	leaseMargin      = 10 * time.Second
	statementTimeout = 5 * time.Second
)

// maxUnended is how many attempts in a row may save no result.
const maxUnended = 5

// An attempt is one run of a leased entry. The handler's context carries it.
type attempt struct {
	*lease
	route *route
	key   string

	claimed  bool            // leaseStore has answered once
	reported hookonce.Result // by the worker
	late     atomic.Bool     // it has been left behind

	returned chan struct{} // nil if the handler never started
	result   result
}

type attemptKey struct{}

func attemptIn(ctx context.Context) *attempt { return ctx.Value(attemptKey{}).(*attempt) }

func noteResult(ctx context.Context, res hookonce.Result) { attemptIn(ctx).reported = res }

// attempt runs a's entry, and returns what becomes of it.
func (in *Inbox) attempt(ctx context.Context, a *attempt) result {
	if a.unended >= maxUnended {
		return a.unchanged().failed(errors.New("its last five attempts never ended: the handler may be crashing its process"))
	}
	if _, hangs := in.hung.Load(a.id); hangs { // another attempt would take another connection for good
		r := a.postpone()
		r.Holds = in.routes.strict[a.receiver]
		return r
	}
	if err := in.ready(ctx, a.lease); err != nil {
		if !errors.Is(err, ErrNotFound) {
			in.logger().ErrorContext(ctx, "the inbox could not start an entry", "error", err.Error())
		}
		return a.postpone()
	}
	d, err := a.decode()
	if err != nil {
		return a.counted().failed(err)
	}
	// After a freeze, another replica may have the line by now.
	limit := min(a.route.timeout+grace, time.Until(a.ends)-2*grace)
	if limit <= 0 {
		return a.postpone()
	}
	res := in.runHandler(ctx, a, d, limit)
	if in.config.OnResult != nil {
		in.callHook(ctx, "OnResult", statementTimeout, func() { in.config.OnResult(ctx, res) })
	}
	return in.judge(ctx, a, d, res)
}

func (in *Inbox) ready(ctx context.Context, l *lease) error {
	if l.delivery != nil && !l.isSuspect() {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, l.ends)
	defer cancel()
	if l.isSuspect() {
		if err := in.db.countUnended(ctx, l); err != nil {
			return err
		}
	}
	return in.db.load(ctx, l.id, &l.stored, true)
}

// runHandler returns soon after limit, even if the handler does not.
func (in *Inbox) runHandler(ctx context.Context, a *attempt, d *hookonce.Delivery, limit time.Duration) hookonce.Result {
	worker, began := a.route.worker, time.Now()
	if a.moved {
		worker = a.route.movedWorker
	}
	bounded, cancel := context.WithTimeout(context.WithValue(ctx, attemptKey{}, a), limit)
	defer cancel()
	a.key, a.returned = d.Key(), make(chan struct{})
	go func() {
		defer close(a.returned)
		_, _ = worker.Process(bounded, d, a.route.handler) // noteResult gets more than this returns
	}()
	if finishes(a.returned, limit+grace/2) && a.reported.Outcome != "" {
		a.reported.Receiver = workerName
		return a.reported
	}
	a.late.Store(true)
	err := fmt.Errorf("%w: it did not return within its Timeout of %v: it must return when its context ends", hookonce.ErrHandlerFailed, a.route.timeout)
	in.logger().ErrorContext(ctx, "webhook handler was left behind", "key", d.Key(), "error", err.Error())
	return hookonce.Result{Receiver: workerName, Outcome: hookonce.OutcomeFailed, Err: err, Delivery: d, Duration: time.Since(began)}
}

func finishes(done <-chan struct{}, within time.Duration) bool {
	timer := time.NewTimer(within)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// hasCommitted reports whether a failed handler had committed its event's record, with CompleteTx or by committing InTx's transaction.
func (in *Inbox) hasCommitted(ctx context.Context, a *attempt, d *hookonce.Delivery) bool {
	ctx, cancel := context.WithDeadline(ctx, a.ends)
	defer cancel()
	for { // it asks until the lease ends, because the next attempt would take the record for a success
		done, err := in.db.IsDone(ctx, key.Worker(in.db.ownName(a.moved), d.Key()))
		if err == nil || finishes(ctx.Done(), pollInterval) {
			return done
		}
	}
}

// leaseStore is the store of a plain handler's worker. The entry's lease is its claim, and
// its state is its record, so nothing is written. Only the handler's CompleteTx leaves a real record.
type leaseStore struct{ db *database }

func (s leaseStore) Claim(ctx context.Context, key, _ string, _ time.Duration) (hookonce.ClaimState, error) {
	a := attemptIn(ctx)
	isFirst := !a.claimed // the second call asks whether a CompleteTx has committed
	if a.claimed = true; isFirst && a.attempts == 0 && a.neverFailed {
		return hookonce.Acquired, nil // no earlier attempt can have left a record
	}
	switch done, err := s.db.IsDone(ctx, key); {
	case err != nil && isFirst:
		return 0, fmt.Errorf("%w: %w", hookonce.ErrNotClaimed, err)
	case err != nil || done:
		return hookonce.Done, err
	}
	return hookonce.Acquired, nil
}

func (leaseStore) Complete(context.Context, string, time.Duration) error { return nil }
func (leaseStore) Release(context.Context, string, string) error         { return nil }
