package hookonce

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

// A deduper runs each event in three steps: claim it, run the handler, and record
// the result. Recording the event first would lose it when the handler fails.
type deduper struct {
	store        Store
	logger       *slog.Logger  // for a record that fails after the call has returned
	timeout      time.Duration // of the handler
	retention    time.Duration
	answerWithin time.Duration // how long the sender waits for an answer
}

// claimMargin keeps a claim alive through the store calls around the handler.
const claimMargin = 10 * time.Second

func (p *deduper) claimTTL() time.Duration { return p.timeout + claimMargin }

type step int

const (
	claiming step = iota
	running
	recording
)

// budget is the whole time budget: it returns the context for one step of an attempt.
func (p *deduper) budget(ctx context.Context, a *attempt, s step) (context.Context, context.CancelFunc) {
	if _, neverWaits := p.store.(*memoryStore); neverWaits && s != running {
		return ctx, func() {}
	}
	switch s {
	case claiming: // early enough to release the claim, and still answer 503 in time
		return context.WithDeadline(ctx, a.received.Add(p.answerWithin/10*7))
	case running:
		if !a.limit.IsZero() && time.Until(a.limit) < p.timeout {
			return context.WithDeadline(ctx, a.limit)
		}
		return context.WithTimeout(ctx, p.timeout)
	}
	wait := claimMargin // the sender has gone, so no answer is held up
	if left := p.answerWithin - time.Since(a.started); left > 0 {
		wait = min(max(left-p.answerWithin/5, left/3), claimMargin)
	}
	return context.WithTimeout(context.WithoutCancel(ctx), wait)
}

func (p *deduper) process(ctx context.Context, a *attempt, h Handler) (outcome Outcome, err error) {
	if a.key == "" { // a test delivery is neither claimed nor recorded
		if outcome, err = p.run(ctx, a, h); err != nil {
			return outcome, err
		}
		return OutcomeTest, nil
	}
	switch state, err := p.claim(ctx, a); {
	case errors.Is(err, ErrSignatureReused):
		return OutcomeRejected, err
	case err != nil:
		// The claim may have been made, and only its answer lost.
		return p.record(ctx, a, OutcomeStoreUnavailable, err)
	case state == Done:
		return OutcomeDuplicate, nil
	case state == Held:
		return OutcomeInProgress, ErrInProgress // no 2xx, because the other attempt may yet fail
	}
	defer func() { outcome, err = p.record(ctx, a, outcome, err) }() // deferred, so that a panic frees the event too
	return p.run(ctx, a, h)
}

// This gets no 2xx, because it may be a second real event with equal bytes and time.
var errSignatureReused = fmt.Errorf("%w: this signed message came before with another event id", ErrSignatureReused)

func (p *deduper) claim(ctx context.Context, a *attempt) (ClaimState, error) {
	ctx, cancel := p.budget(ctx, a, claiming)
	defer cancel()
	a.owner = rand.Text()
	if a.signatureKey != "" {
		if state, err := p.claimKey(ctx, a.signatureKey, a.delivery.ID, a.signatureTTL); err != nil || state != Acquired {
			return state, cmp.Or(err, errSignatureReused)
		}
	}
	return p.claimKey(ctx, a.key, a.owner, p.claimTTL())
}

func (p *deduper) claimKey(ctx context.Context, key, owner string, ttl time.Duration) (ClaimState, error) {
	state, err := p.store.Claim(ctx, key, owner, ttl)
	if err == nil && (state < Acquired || state > Done) {
		err = fmt.Errorf("the store answered %v", state)
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrStoreUnavailable, err)
	}
	return state, nil
}

func (p *deduper) run(ctx context.Context, a *attempt, h Handler) (Outcome, error) {
	ctx, cancel := p.budget(ctx, a, running)
	defer cancel()
	a.claimed, a.keep = time.Now(), p.retention
	defer a.ended.Store(true)

	switch err := h.HandleDelivery(context.WithValue(ctx, attemptKey{}, a), a.delivery); {
	case a.duplicate.Load():
		return OutcomeDuplicate, nil
	case err == nil:
		return OutcomeHandled, nil
	case onlyNoHandler(err):
		return OutcomeNoHandler, err
	case Code(err) == Code(ErrDecodeFailed):
		return OutcomeFailed, err
	default:
		return OutcomeFailed, fmt.Errorf("%w: %w", ErrHandlerFailed, err)
	}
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

var errNotCommitted = fmt.Errorf("%w: it succeeded, but the record from its CompleteTx is not in the store: commit before returning", ErrHandlerFailed)

// record completes or releases the claim, even if ctx has ended, and returns the final outcome.
func (p *deduper) record(ctx context.Context, a *attempt, outcome Outcome, cause error) (Outcome, error) {
	ctx, cancel := p.budget(ctx, a, recording)
	defer cancel()

	if cause == nil && outcome != "" && a.usedTx.Load() {
		// Only ask: to write the record would acknowledge a transaction that rolled back.
		switch state, err := p.claimKey(ctx, a.key, a.owner, p.claimTTL()); {
		case err != nil:
			outcome, cause = OutcomeStoreUnavailable, fmt.Errorf("%w: the handler's commit could not be confirmed", err)
		case state == Done:
			return outcome, nil
		case outcome == OutcomeHandled:
			outcome, cause = OutcomeFailed, errNotCommitted
		}
	}
	if outcome == OutcomeHandled || outcome == OutcomeDuplicate {
		if err := p.complete(ctx, a.key); err != nil {
			go p.completeLater(context.WithoutCancel(ctx), a)
			return outcome, fmt.Errorf("%w: the event was handled and is not recorded yet, so a duplicate could run: %w", ErrStoreUnavailable, err)
		}
	} else if err := p.store.Release(ctx, a.key, a.owner); err != nil && cause != nil {
		cause = fmt.Errorf("%w; %w: a claim may stay until it expires: %w", cause, ErrStoreUnavailable, err)
	}
	return outcome, cause
}

// complete tries until it succeeds or ctx ends.
func (p *deduper) complete(ctx context.Context, key string) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := p.store.Complete(ctx, key, p.retention)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}

// completeLater goes on trying while the claim keeps duplicates out. Each round
// has a limit of its own, so that one dead connection cannot take all the time.
func (p *deduper) completeLater(ctx context.Context, a *attempt) {
	for {
		round, cancel := context.WithTimeout(ctx, claimMargin)
		err := p.complete(round, a.key)
		cancel()
		if err == nil {
			return
		}
		if time.Since(a.claimed) >= p.claimTTL() {
			cmp.Or(p.logger, slog.Default()).ErrorContext(ctx, "webhook handled but never recorded, so a duplicate could run", "key", a.key, "error", err.Error())
			return
		}
	}
}
