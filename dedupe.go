package hookonce

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Forever is the duration of a record that never expires.
const Forever time.Duration = math.MaxInt64

// ClaimState is a [Store]'s answer to a claim.
type ClaimState int

// The answers to a claim. The zero value is none of them.
const (
	Acquired ClaimState = iota + 1 // the caller holds the key
	Held                           // another owner does
	Done                           // the key has been completed
)

// String returns "acquired", "held" or "done".
func (s ClaimState) String() string {
	if s < Acquired || s > Done {
		return "ClaimState(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{Acquired: "acquired", Held: "held", Done: "done"}[s]
}

// A Store records which events are being handled and which are done. Each method
// is atomic across every process that shares the store, and returns when its
// context ends. Keys and owners are UTF-8 with no control characters, compared
// byte for byte. Durations are positive, and may be [Forever].
// Package storetest checks an implementation.
type Store interface {
	// Claim gives key to owner for ttl from now, and returns Acquired, unless a
	// record that has not expired is in the way: Held for another owner's claim,
	// Done for a completed key. An owner may claim its own key again.
	Claim(ctx context.Context, key, owner string, ttl time.Duration) (ClaimState, error)

	// Complete records key as done for keep, no matter who has claimed it.
	// It is idempotent, and never shortens the life of a done record.
	Complete(ctx context.Context, key string, keep time.Duration) error

	// Release removes owner's claim on key. It leaves any other record alone.
	Release(ctx context.Context, key, owner string) error
}

// tieMargin covers replicas whose clocks disagree about a signature's age.
const tieMargin = 5 * time.Minute

func (rc *Receiver) claimTTL() time.Duration { return rc.config.Timeout + claimMargin }

// dedupe is claim, run, complete. Recording the event first would lose it when
// the handler fails. limit, if not zero, is an earlier deadline for the handler.
func (rc *Receiver) dedupe(ctx context.Context, d *Delivery, h Handler, now, limit time.Time) (outcome Outcome, err error) {
	firstSight := d.Receiver == ""
	if firstSight {
		d.Receiver = rc.config.Name
	}
	a := &attempt{delivery: d, keep: rc.config.Retention}
	if d.Test {
		if rc.config.HandleTests {
			if outcome, err = a.run(ctx, h, rc.config.Timeout, limit); err != nil {
				return outcome, err
			}
		}
		return OutcomeTest, nil
	}

	a.key, a.owner = rc.keyPrefix+"/"+d.ID, rand.Text()
	if outcome, err = rc.claim(ctx, a, now, firstSight); outcome != "" {
		return outcome, err
	}
	// Deferred, so that a panic frees the event too.
	defer func() { outcome, err = rc.settle(ctx, a, rc.settleBy(now), outcome, err) }()
	return a.run(ctx, h, rc.config.Timeout, limit)
}

// claim returns no outcome if the attempt now holds the event. It spends at most
// four fifths of the provider's patience, so that a 503 still arrives in time.
func (rc *Receiver) claim(ctx context.Context, a *attempt, now time.Time, firstSight bool) (Outcome, error) {
	fifth := rc.rules.AnswerWithin / 5
	bounded := a.claiming.Init(ctx, now.Add(3*fifth))
	defer bounded.Cancel()

	if d := a.delivery; rc.rules.UnsignedID && firstSight && !d.SignedAt.IsZero() {
		ttl := max(d.SignedAt.Add(rc.rules.Tolerance).Add(tieMargin).Sub(now), tieMargin)
		switch state, err := rc.claimKey(bounded, rc.messageKey(d), d.ID, ttl); {
		case err != nil:
			return OutcomeStoreUnavailable, err
		case state != Acquired:
			// No 2xx, because this may be a second real event with equal bytes and time.
			return OutcomeRejected, fmt.Errorf("%w: this signed message came before with another event id", ErrSignatureReused)
		}
	}

	switch state, err := rc.claimKey(bounded, a.key, a.owner, rc.claimTTL()); {
	case err != nil:
		// The claim may have been made, and only its answer lost.
		return rc.settle(ctx, a, now.Add(4*fifth), OutcomeStoreUnavailable, err)
	case state == Done:
		return OutcomeDuplicate, nil
	case state == Held:
		// No 2xx, because the other attempt may yet fail.
		return OutcomeInProgress, ErrInProgress
	}
	return "", nil
}

func (rc *Receiver) claimKey(ctx context.Context, key, owner string, ttl time.Duration) (ClaimState, error) {
	state, err := rc.config.Store.Claim(ctx, key, owner, ttl)
	if err == nil && (state < Acquired || state > Done) {
		err = fmt.Errorf("the store answered %v", state)
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrStoreUnavailable, err)
	}
	return state, nil
}

// messageKey names a signed message. It hashes the message and not the MAC: one
// that is signed with two secrets has two MACs, and a replay could show either.
func (rc *Receiver) messageKey(d *Delivery) string {
	sum := sha256.Sum256(d.Body)
	key := append(append(make([]byte, 0, 160), rc.keyPrefix...), '#')
	key = append(strconv.AppendInt(key, d.SignedAt.Unix(), 10), '.')
	return string(hex.AppendEncode(key, sum[:16]))
}
