package hookonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Outcome says what became of a request. The set is fixed, so it suits a metric label.
type Outcome string

// The outcomes. The first three are acknowledged, the fourth where
// [Rules.AckUnhandled] says so, and the rest never.
const (
	OutcomeHandled          Outcome = "handled"           // the handler succeeded now
	OutcomeDuplicate        Outcome = "duplicate"         // it had succeeded before
	OutcomeTest             Outcome = "test"              // a test delivery
	OutcomeNoHandler        Outcome = "no_handler"        // nothing handles this type
	OutcomeRejected         Outcome = "rejected"          // unreadable, forged, replayed or from another source
	OutcomeInProgress       Outcome = "in_progress"       // another attempt holds the event
	OutcomeStoreUnavailable Outcome = "store_unavailable" // no claim could be made
	OutcomeFailed           Outcome = "failed"            // decoding or the handler failed
	OutcomePanicked         Outcome = "panicked"          // the handler did not return
)

// A Result describes one request, or one call of [Receiver.Process], to [Config.OnResult].
type Result struct {
	// Receiver is the receiver's name.
	Receiver string
	// Outcome is what became of the request.
	Outcome Outcome
	// Status is the HTTP answer. It is 0 after a panic and from Process.
	Status int
	// Err is the cause of a failure, and has a [Code]. An acknowledged event can
	// have one too: no handler, or a store that failed after the handler's success.
	Err error
	// Delivery is nil if the request failed verification.
	Delivery *Delivery
	// Duration is the time from start to answer.
	Duration time.Duration
}

var errPanicked = fmt.Errorf("%w: the handler panicked", ErrHandlerFailed)

// newResult is what gets reported if nothing returns to overwrite it.
// Not recovering leaves the host's recovery the original panic and its stack.
func (rc *Receiver) newResult() Result {
	return Result{Receiver: rc.config.Name, Outcome: OutcomePanicked, Err: errPanicked}
}

func (rc *Receiver) acknowledges(o Outcome) bool {
	return o == OutcomeHandled || o == OutcomeDuplicate || o == OutcomeTest ||
		o == OutcomeNoHandler && rc.rules.AckUnhandled
}

// report writes the request's one log record and calls the hook.
func (rc *Receiver) report(ctx context.Context, res *Result, start time.Time) {
	logger, level := cmp.Or(rc.config.Logger, slog.Default()), rc.level(res)
	logged := logger.Enabled(ctx, level)
	if !logged && rc.config.OnResult == nil {
		return
	}
	res.Duration = time.Since(start)
	if logged {
		attrs := append(make([]slog.Attr, 0, 9),
			slog.String("receiver", res.Receiver), slog.String("provider", rc.rules.Provider),
			slog.String("outcome", string(res.Outcome)), slog.Int("status", res.Status), slog.Duration("duration", res.Duration))
		if d := res.Delivery; d != nil {
			attrs = append(attrs, slog.String("id", d.ID), slog.String("type", d.Type))
		}
		if res.Err != nil {
			attrs = append(attrs, slog.String("code", Code(res.Err)), slog.String("error", res.Err.Error()))
		}
		logger.LogAttrs(ctx, level, "webhook", attrs...)
	}
	if rc.config.OnResult != nil {
		rc.config.OnResult(ctx, *res)
	}
}

func (rc *Receiver) level(res *Result) slog.Level {
	switch {
	case res.Err == nil:
		return slog.LevelDebug
	case res.Outcome == OutcomeInProgress:
		return slog.LevelInfo
	case res.Outcome == OutcomeNoHandler && rc.rules.AckUnhandled:
		return slog.LevelWarn
	case res.Outcome == OutcomeRejected &&
		// These three can cost a real event; the other rejections anyone can cause.
		!errors.Is(res.Err, ErrSignatureReused) && !errors.Is(res.Err, ErrBodyAlreadyRead) && !errors.Is(res.Err, ErrSameReceiver):
		return slog.LevelWarn
	}
	return slog.LevelError
}
