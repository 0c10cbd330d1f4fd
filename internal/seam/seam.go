// Package seam is how the receiver, the SQL stores and the inbox work together
// without adding to the API that users see.
//
// The inbox is a module of its own, and a program may build it against a later
// version of this one. So add to this package, and never change what is there.
package seam

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"
)

// A Port is embedded in a type to offer a T to the other packages.
type Port[T any] struct {
	owner any
	offer T
}

// Offer returns the port for owner to embed.
func Offer[T any](owner any, offer T) Port[T] { return Port[T]{owner, offer} }

func (p *Port[T]) self() *Port[T] { return p }

// Find returns what v offers. A user's type that embeds the owner offers nothing,
// because it may override a method that the offer would bypass.
func Find[T any](v any) (offer T, ok bool) {
	if p, ok := v.(interface{ self() *Port[T] }); ok && p.self().owner == v {
		return p.self().offer, true
	}
	return offer, false
}

// A Claim is a record to write, unless a live one is in the way.
type Claim struct {
	Key   string
	Owner string // empty for a record that says "done"
	TTL   time.Duration
}

// A Verdict is a store's answer. The first three equal those of hookonce.ClaimState.
type Verdict int

// The verdicts.
const (
	Acquired Verdict = iota + 1
	Held
	Done
	Reused // the signature came before with another event id
)

// ErrNotStarted says that a store gave up before it wrote anything, so there is no claim to release.
var ErrNotStarted = errors.New("the store was too busy to start in time")

// An Attempt is one event for a [Recorder]. D is *hookonce.Delivery.
type Attempt[D any] struct {
	Delivery  D
	Store     any   // that of the receiver or worker
	Event     Claim // has no key for a test delivery
	Signature Claim // has no key where the event id is signed
	ClaimBy   time.Time
	RecordBy  func() time.Time // the deadline for a write that starts now, after Run
	Timeout   time.Duration    // of Run

	// Run calls the user's handler, and reports whether it succeeded.
	Run func(context.Context, func(context.Context, D) error) bool
}

// A Recorder is a handler that writes the event's record itself, in place of
// claim and complete. Acquired means that it did, unless it called Run and that failed.
type Recorder[D any] func(context.Context, Attempt[D]) (Verdict, error)

// ErrOtherStore is a Recorder's error for an Attempt with a store that is not its own.
var ErrOtherStore = errors.New("the handler was made from one store, and the receiver or worker has another: give both the same store")

// AttemptKey is the key under which a handler's context holds the attempt.
type AttemptKey struct{}

// NeedsHandler reports whether the receiver that made ctx would fail an event that has no handler.
func NeedsHandler(ctx context.Context) bool {
	attempt, ok := ctx.Value(AttemptKey{}).(interface{ NeedsHandler() bool })
	return ok && attempt.NeedsHandler()
}

type loggerKey struct{}

// WithLogger tells a store where to report a fault that is not the caller's.
func WithLogger(ctx context.Context, logger *slog.Logger) context.Context {
	return context.WithValue(ctx, loggerKey{}, logger)
}

// Logger returns what WithLogger was given, or the default.
func Logger(ctx context.Context) *slog.Logger {
	logger, _ := ctx.Value(loggerKey{}).(*slog.Logger)
	return cmp.Or(logger, slog.Default())
}
