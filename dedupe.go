package hookonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/hookonce/hookonce/internal/seam"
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

func (p *deduper) process(ctx context.Context, a *attempt, h Handler) (outcome Outcome, err error) {
	if recorder, ok := seam.Find[seam.Recorder[*Delivery]](h); ok {
		return p.delegate(ctx, a, recorder)
	}
	if a.key == "" { // a test delivery is neither claimed nor recorded
		return p.run(ctx, a, h)
	}
	switch verdict, err := p.claim(ctx, a); {
	case errors.Is(err, seam.ErrNotStarted):
		return OutcomeStoreUnavailable, err
	case err != nil:
		// The claim may have been made, and only its answer lost.
		return p.record(ctx, a, OutcomeStoreUnavailable, err)
	case verdict != seam.Acquired:
		return refusal(verdict)
	}
	defer func() { outcome, err = p.record(ctx, a, outcome, err) }() // deferred, so that a panic frees the event too
	return p.run(ctx, a, h)
}

// delegate leaves the claim and the record to a handler that writes them itself, as InTx and the inbox do.
func (p *deduper) delegate(ctx context.Context, a *attempt, recorder seam.Recorder[*Delivery]) (outcome Outcome, cause error) {
	outcome = a.success()
	verdict, err := recorder(seam.WithLogger(context.WithValue(ctx, seam.AttemptKey{}, a), p.logger), seam.Attempt[*Delivery]{
		Delivery: a.delivery, Store: p.store, Event: seam.Claim{Key: a.key, TTL: p.retention}, Signature: a.signature,
		ClaimBy: p.deadline(a, claiming), RecordBy: func() time.Time { return p.deadline(a, recording) }, Timeout: p.timeout,
		Run: func(ctx context.Context, h func(context.Context, *Delivery) error) bool {
			outcome, cause = p.run(ctx, a, HandlerFunc(h))
			return cause == nil
		},
	})
	switch {
	case errors.Is(err, seam.ErrOtherStore):
		return OutcomeFailed, fmt.Errorf("%w: %w", ErrHandlerFailed, seam.ErrOtherStore)
	case err != nil:
		return OutcomeStoreUnavailable, unavailable(err)
	case verdict != seam.Acquired:
		return refusal(verdict)
	}
	return outcome, cause
}

// refusal is the outcome of an attempt that did not get the event.
func refusal(verdict seam.Verdict) (Outcome, error) {
	switch verdict {
	case seam.Done:
		return OutcomeDuplicate, nil
	case seam.Reused: // no 2xx, because it may be a second real event with equal bytes and time
		return OutcomeRejected, fmt.Errorf("%w: this signed message came before with another event id", ErrSignatureReused)
	}
	return OutcomeInProgress, ErrInProgress // no 2xx, because the other attempt may yet fail
}

func (p *deduper) claim(ctx context.Context, a *attempt) (seam.Verdict, error) {
	ctx, cancel := p.bound(ctx, a, claiming)
	defer cancel()
	// The time keeps apart copies of a process that were restored from one snapshot.
	a.owner = strconv.FormatUint(rand.Uint64()^uint64(a.received.UnixNano()), 32)
	if store, ok := seam.Find[*seam.Store](p.store); ok {
		verdict, err := store.Claim(ctx, seam.Claim{Key: a.key, Owner: a.owner, TTL: p.claimTTL()}, a.signature)
		return verdict, unavailable(err)
	}
	if s := a.signature; s.Key != "" {
		if state, err := p.claimKey(ctx, s.Key, s.Owner, s.TTL); state != Acquired {
			return seam.Reused, err
		}
	}
	state, err := p.claimKey(ctx, a.key, a.owner, p.claimTTL())
	return seam.Verdict(state), err
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrStoreUnavailable, err)
}

func (p *deduper) claimKey(ctx context.Context, key, owner string, ttl time.Duration) (ClaimState, error) {
	state, err := p.store.Claim(ctx, key, owner, ttl)
	if err == nil && (state < Acquired || state > Done) {
		err = fmt.Errorf("the store answered %v", state)
	}
	if err != nil {
		return 0, unavailable(err)
	}
	return state, nil
}

func (p *deduper) run(ctx context.Context, a *attempt, h Handler) (Outcome, error) {
	a.claimed, a.keep = time.Now(), p.retention
	ctx, cancel := p.bound(ctx, a, running)
	defer cancel()
	defer a.ended.Store(true)

	switch err := h.HandleDelivery(context.WithValue(ctx, seam.AttemptKey{}, a), a.delivery); {
	case a.duplicate.Load():
		return OutcomeDuplicate, nil
	case err == nil:
		return a.success(), nil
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
	ctx, cancel := p.bound(ctx, a, recording)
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
