package sqldb

import (
	"context"

	"github.com/hookonce/hookonce"
)

// A Cargo says how to write a T in the same commit as its event's record.
type Cargo[T any] struct {
	// Postgres continues the WITH clause of the statement that writes a batch's records, so that no
	// lock is held across a round trip. "winners (n)" has the places, from 1, of the events whose
	// record is new, and it must name those that it stores in "stored (n)". Its parameters start at first.
	Postgres func(first int) string
	// PostgresArgs returns those parameters.
	PostgresArgs func([]T) ([]any, error)
	// SQLite writes one T, after its record.
	SQLite func(ctx context.Context, tx Querier, item T) (stored bool, err error)
}

// An Intake commits an item together with its event's record, unless a record is in the way. Calls that
// arrive together share a commit, and may return while that still reads item. One that is alone does neither.
type Intake[T any] func(ctx context.Context, event, signature hookonce.Record, item T, alone bool) (hookonce.ClaimState, error)

// NewIntake returns an intake for events whose records say "done".
func NewIntake[T any](db *DB, cargo Cargo[T]) Intake[T] {
	write := cargo.postgres()
	if db.oneWriter {
		write = cargo.sqlite(db)
	}
	intake := &kind{write: db.writeWith(write)}
	return func(ctx context.Context, event, signature hookonce.Record, item T, alone bool) (hookonce.ClaimState, error) {
		return db.decide("store in the inbox", &call{ctx: ctx, kind: intake, event: event, signature: signature, item: item, alone: alone})
	}
}

func (cargo Cargo[T]) postgres() func(context.Context, Querier, []*call) error {
	statements := map[bool]string{}
	for signed, first := range map[bool]int{false: 4, true: 7} {
		statements[signed] = takeForm{many: true, signed: signed, done: true}.batch() +
			`, ` + cargo.Postgres(first) + postgresPositions + `stored`
	}
	return func(ctx context.Context, q Querier, calls []*call) error {
		items := make([]T, len(calls))
		for i, c := range calls {
			items[i] = c.item.(T)
		}
		args, err := cargo.PostgresArgs(items)
		if err != nil {
			return err
		}
		signed := reset(calls)
		return takeBatch(ctx, q, statements[signed], calls, signed, args...)
	}
}

func (cargo Cargo[T]) sqlite(db *DB) func(context.Context, Querier, []*call) error {
	return oneByOne(func(ctx context.Context, q Querier, c *call) error {
		if err := db.take(ctx, q, []*call{c}); err != nil || c.verdict != hookonce.Acquired {
			return err
		}
		stored, err := cargo.SQLite(ctx, q, c.item.(T))
		if !stored {
			c.verdict = hookonce.Done
		}
		return err
	})
}
