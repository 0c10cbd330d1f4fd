package hookonce

import (
	"context"
	"fmt"
	"time"
)

const minSettleTime = 3 * time.Second

var errNotCommitted = fmt.Errorf("%w: it succeeded, but the mark from its CompleteTx is not in the receiver's store: commit before returning",
	ErrHandlerFailed)

// settleBy is the deadline for the store calls that follow a handler.
func (rc *Receiver) settleBy(start time.Time) time.Time {
	now := time.Now()
	patienceLeft := rc.rules.AnswerWithin - now.Sub(start)
	if patienceLeft < minSettleTime {
		// The answer may come too late, and then only the mark stops the retry.
		return now.Add(claimMargin)
	}
	return now.Add(max(minSettleTime, patienceLeft-rc.rules.AnswerWithin/5))
}

// settle completes or releases the attempt's claim, even if ctx has ended, and
// returns the final outcome.
func (rc *Receiver) settle(ctx context.Context, a *attempt, by time.Time, outcome Outcome, cause error) (Outcome, error) {
	bounded := a.settling.Init(context.WithoutCancel(ctx), by)
	defer bounded.Cancel()

	if outcome == OutcomeHandled && a.marked.Load() {
		// To write the mark again would acknowledge a transaction that rolled back.
		switch state, err := rc.claimKey(bounded, a.key, a.owner, rc.claimTTL()); {
		case err != nil:
			return outcome, fmt.Errorf("%w: the handler's commit could not be confirmed", err)
		case state == Done:
			return outcome, nil
		}
		outcome, cause = OutcomeFailed, errNotCommitted
	}
	if outcome == OutcomeHandled || outcome == OutcomeDuplicate {
		if err := rc.config.Store.Complete(bounded, a.key, a.keep); err != nil {
			return outcome, fmt.Errorf("%w: the event was handled but not recorded, so a duplicate could run: %w", ErrStoreUnavailable, err)
		}
	} else if err := rc.config.Store.Release(bounded, a.key, a.owner); err != nil {
		cause = alongWith(cause, fmt.Errorf("%w: a claim may stay until it expires: %w", ErrStoreUnavailable, err))
	}
	return outcome, cause
}

// alongWith is errors.Join on one line, for the log.
func alongWith(first, second error) error {
	if first == nil {
		return second
	}
	return fmt.Errorf("%w; %w", first, second)
}
