package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/key"
)

// Permanent wraps a handler's error to say that another attempt would not help.
// The entry is then [Failed] at once. Permanent(nil) is nil.
//
//	return inbox.Permanent(fmt.Errorf("there is no customer %q", id))
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// RetryAfter wraps a handler's error to say that the next attempt must not come before wait has
// passed. It can only lengthen [Config.Backoff], and the attempt counts. It is nil if err is.
func RetryAfter(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &retryAfterError{err, wait}
}

type retryAfterError struct {
	error
	wait time.Duration
}

func (e *retryAfterError) Unwrap() error { return e.error }

// judge says what follows from an attempt's outcome.
func (in *Inbox) judge(ctx context.Context, a *attempt, d *hookonce.Delivery, res hookonce.Result) result {
	r := a.counted()
	switch res.Outcome {
	case hookonce.OutcomeHandled, hookonce.OutcomeDuplicate, hookonce.OutcomeTest:
		r.State = Handled
		return r
	case hookonce.OutcomeInProgress: // an earlier attempt still has the event, or a receiver's InTx has its subject
		return a.postpone()
	case hookonce.OutcomeRejected:
		return r.failed(res.Err)
	case hookonce.OutcomeStoreUnavailable: // if a commit went through all the same, the next attempt is a duplicate
		if errors.Is(res.Err, hookonce.ErrNotClaimed) { // the handler has not started
			return a.postpone()
		}
	default:
		if r.Committed = in.hasCommitted(ctx, a, d); r.Committed {
			return r.failed(fmt.Errorf("the handler failed after it had committed, so a retry would skip it: finish its work by hand, or rerun it: %w", res.Err))
		}
	}

	r.Error = errorText(res.Err)
	_, permanent := errors.AsType[*permanentError](res.Err)
	switch {
	case res.Outcome == hookonce.OutcomeNoHandler && d.AckUnhandled && !permanent:
		// A replica that has the handler may be on its way. By default these tries span about an hour.
		if laterTries := [...]int{6, 10, 13}; a.misses < len(laterTries) {
			r.Wait = micros(in.backoff(ctx, laterTries[a.misses]))
		}
		r.State, r.Misses = Unhandled, a.misses+1
		return r
	case permanent || r.Attempts-a.misses >= in.config.MaxAttempts:
		return r.failed(res.Err)
	}
	wait := in.backoff(ctx, r.Attempts-a.misses)
	if asked, ok := errors.AsType[*retryAfterError](res.Err); ok {
		wait = max(wait, asked.wait)
	}
	r.State, r.Wait, r.Holds = Retrying, micros(wait), in.routes.strict[a.receiver]
	return r
}

func (in *Inbox) backoff(ctx context.Context, attempt int) time.Duration {
	wait := defaultBackoff(attempt)
	in.protect(ctx, "Backoff", func() { wait = in.config.Backoff(attempt) })
	return wait
}

// unchanged is the result that leaves the entry's counts as they were before the lease.
func (l *lease) unchanged() result {
	return result{Token: l.token, Line: l.line, ID: l.id, State: l.state, Attempts: l.attempts, Unended: l.unended, Misses: l.misses, receiver: l.receiver}
}

// counted is the result of an attempt that has ended.
func (l *lease) counted() result {
	r := l.unchanged()
	r.Attempts, r.Unended = l.attempts+1, 0
	return r
}

// postpone is for a handler that could not start. The entry keeps its place, and loses no attempt.
func (l *lease) postpone() result {
	r := l.unchanged()
	if r.Wait, r.Holds = micros(time.Second), true; r.State == Running {
		r.State = Retrying
	}
	return r
}

func (r result) failed(cause error) result {
	r.State, r.Error = Failed, errorText(cause)
	return r
}

func micros(d time.Duration) *int64 { return new(max(d, 0).Microseconds()) }

func errorText(err error) *string { return new(key.Text(fmt.Sprintf("%.2000s", err))) }
