package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/expiry"
	"github.com/hookonce/hookonce/internal/logs"
	"github.com/hookonce/hookonce/internal/seam"
)

// records is a store, whatever its database and driver.
type records struct {
	dialect
	owner hookonce.Store // the Store or PgxStore
	pool  pool
	queue queue

	claims, urgentClaims, completions, turns, urgentTurns kind

	written    atomic.Uint64 // rows
	signatures sync.Map      // from the key to the event id, while InTx runs
	running    sync.Map      // the keys of the events that InTx has admitted
	gates      gates
}

// A dialect is what differs between databases. In a statement, $1 is the key, and
// a duration is in milliseconds, or NULL for ever.
type dialect struct {
	name      string
	oneWriter bool // every write waits for its turn in the queue

	// take writes each call's signature, and then its event, unless a live record is
	// in the way. It sets the verdict of a call that won, and may set that of others.
	take func(context.Context, seam.Querier, []*call) error
	// completeAll records each call's event as done.
	completeAll func(context.Context, seam.Querier, []*call) error
	// retry runs f, again if the database asks for that.
	retry func(ctx context.Context, f func() error) error

	look           string // $2 a signature's key; gives whether the event is done, and the signature's owner
	completeTx     string // $2 keep; changes no row if a done record exists
	sweep          string
	lockMigrations []string
	hasMigrations  string
	// checkpoint is for a database that can end a transaction by itself and then begin another.
	// It is set before InTx's handler runs, and its release fails in any other transaction.
	checkpoint struct{ set, release string }
}

func newRecords(p pool, d dialect) *records {
	r := &records{dialect: d, pool: p, urgentTurns: kind{urgent: true}}
	take := r.writeWith(d.take)
	r.claims = kind{write: func(ctx context.Context, calls []*call) error {
		err := take(ctx, calls)
		for _, c := range calls {
			// Its caller has left, and its Release may have come before this commit.
			if err == nil && c.undoIfLate && c.verdict == hookonce.Acquired && c.ctx.Err() != nil {
				c.verdict = hookonce.Held
				_, _ = p.Exec(ctx, releaseClaim, c.event.Key, c.event.Owner) // at worst, the claim expires
			}
		}
		return err
	}}
	r.urgentClaims = kind{write: take, urgent: true}
	r.completions = kind{write: r.writeWith(d.completeAll), urgent: true}
	return r
}

// writeWith makes one commit of write. On PostgreSQL a batch is a single statement.
func (r *records) writeWith(write func(context.Context, seam.Querier, []*call) error) func(context.Context, []*call) error {
	return func(ctx context.Context, calls []*call) error {
		if r.oneWriter {
			return r.transact(ctx, func(tx transaction) error { return write(ctx, tx, calls) })
		}
		return confirmed(ctx, r.retry(ctx, func() error { return write(ctx, r.pool, calls) }))
	}
}

func (r *records) transact(ctx context.Context, f func(transaction) error) error {
	by, _ := ctx.Deadline()
	return confirmed(ctx, r.retry(ctx, func() error {
		tx, err := r.pool.begin(ctx, by)
		if err != nil {
			return err
		}
		defer tx.close(ctx)
		if err := f(tx); err != nil {
			return err
		}
		return tx.commit(ctx)
	}))
}

// confirmed distrusts a commit whose context has ended. When a driver cancels the
// wait for a synchronous standby, PostgreSQL reports success though the standby lacks the write.
func confirmed(ctx context.Context, err error) error {
	switch cause := context.Cause(ctx); {
	case cause == nil || errors.Is(err, cause):
		return err
	case err == nil:
		return cause
	default:
		return fmt.Errorf("%w: %w", cause, err)
	}
}

// turn waits until the caller may write by itself, and returns the function that ends the turn.
func (r *records) turn(ctx context.Context, k *kind) (end func(), err error) {
	return r.queue.leaveLane, r.queue.do(&call{ctx: ctx, kind: k})
}

// alone runs a write that is not in a batch. Where there is one writer, it waits for its turn.
func (r *records) alone(ctx context.Context, write func() error) error {
	if r.oneWriter {
		end, err := r.turn(ctx, &r.urgentTurns)
		if err != nil {
			return err
		}
		defer end()
	}
	return write()
}

// transactAlone is transact for a caller that is not in a batch.
func (r *records) transactAlone(ctx context.Context, f func(transaction) error) error {
	return r.alone(ctx, func() error { return r.transact(ctx, f) })
}

// exec runs a statement that shares no commit.
func (r *records) exec(ctx context.Context, statement string, args ...any) error {
	return r.alone(ctx, func() error {
		return r.retry(ctx, func() error {
			_, err := r.pool.Exec(ctx, statement, args...)
			return err
		})
	})
}

func (r *records) claimKey(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	if owner == "" { // that would write a done record
		return 0, errors.New("sqlstore: claim: the owner is empty")
	}
	return r.decide("claim", &call{ctx: ctx, kind: &r.claims, event: hookonce.Record{Key: key, Owner: owner, TTL: ttl}})
}

func (r *records) claim(ctx context.Context, event, signature hookonce.Record) (hookonce.ClaimState, error) {
	if event.Owner == "" || signature.Key != "" && signature.Owner == "" {
		return 0, errors.New("sqlstore: claim: the owner is empty")
	}
	return r.decide("claim", &call{ctx: ctx, kind: &r.claims, event: event, signature: signature, undoIfLate: true})
}

// decide writes c in the next batch, and finds out why if it lost.
func (r *records) decide(name string, c *call) (hookonce.ClaimState, error) {
	err := r.queue.do(c)
	if err == nil && c.verdict == 0 {
		// A statement of its own sees what the winner of a race has committed.
		err = confirmed(c.ctx, r.retry(c.ctx, func() error { return c.look(c.ctx, r.pool, r.look) }))
	}
	if err == nil && c.verdict == hookonce.Acquired {
		r.sweepWhenDue(c.ctx, c)
	}
	return c.answer(name, err)
}

// reused is the verdict on a signature that came before with another event id.
const reused = hookonce.Done + 1

func (c *call) answer(name string, err error) (hookonce.ClaimState, error) {
	switch {
	case err != nil:
		return 0, explain(name, err)
	case c.verdict == reused:
		return 0, hookonce.ErrSignatureReused
	}
	return c.verdict, nil
}

// look sets the verdict of a call that did not win.
func (c *call) look(ctx context.Context, q seam.Querier, query string) error {
	var done bool
	var signedID sql.NullString
	switch err := q.Scan(ctx, query, []any{c.event.Key, c.signature.Key}, &done, &signedID); {
	case err != nil:
		return err
	case c.signature.Key != "" && !signedID.Valid: // another transaction is writing the signature's record
		c.verdict = hookonce.Held
	case c.signature.Key != "" && signedID.String != c.signature.Owner:
		c.verdict = reused
	case done:
		c.verdict = hookonce.Done
	default:
		c.verdict = hookonce.Held
	}
	return nil
}

func (r *records) complete(ctx context.Context, key string, keep time.Duration) error {
	c := &call{ctx: ctx, kind: &r.completions, event: hookonce.Record{Key: key, TTL: keep}}
	if err := r.queue.do(c); err != nil {
		return explain("complete", err)
	}
	r.sweepWhenDue(ctx, c)
	return nil
}

const releaseClaim = `DELETE FROM hookonce_records WHERE key = $1 AND owner = $2`

func (r *records) release(ctx context.Context, key, owner string) error {
	return explain("release", r.exec(ctx, releaseClaim, key, owner))
}

// A sweep can remove rows faster than they come.
const (
	rowsBetweenSweeps = 256
	rowsPerSweep      = "512"
	sweepTimeout      = 500 * time.Millisecond
)

// sweepWhenDue starts with the first write, so that short-lived processes do their share.
func (r *records) sweepWhenDue(ctx context.Context, c *call) {
	rows := uint64(1)
	if c.signature.Key != "" {
		rows++
	}
	if (r.written.Add(rows)-1)%rowsBetweenSweeps >= rows {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	// The caller's own write has succeeded, so this is not its error.
	if err := r.exec(bounded, r.sweep); err != nil && ctx.Err() == nil && !errors.Is(err, errNotStarted) {
		level := slog.LevelError
		if bounded.Err() != nil { // the database is busy, and later sweeps catch up
			level = slog.LevelWarn
		}
		logs.From(ctx).Log(ctx, level, "sqlstore could not delete expired records from table hookonce_records", "error", err.Error())
	}
}

func liveAt(now string) string { return `(expires_at IS NULL OR expires_at > ` + now + `)` }

func doneAt(now, key string) string {
	return `EXISTS (SELECT 1 FROM hookonce_records WHERE key = ` + key + ` AND owner IS NULL AND ` + liveAt(now) + `)`
}

func signedIDAt(now string) string {
	return `(SELECT coalesce(owner, '') FROM hookonce_records WHERE key = $2 AND ` + liveAt(now) + `)`
}

// columns are the arguments for a claim's key, duration and owner.
func columns(c hookonce.Record) []any {
	if c.Owner == "" {
		return []any{c.Key, millis(c.TTL), nil}
	}
	return []any{c.Key, millis(c.TTL), c.Owner}
}

// millis is an int64, or nil for ever.
func millis(d time.Duration) any {
	if ms, expires := expiry.Millis(d); expires {
		return ms
	}
	return nil
}

func explain(call string, err error) error {
	switch {
	case err == nil:
		return nil
	case seam.IsTableMissing(err):
		return fmt.Errorf("sqlstore: %s: a table is missing: call Migrate first: %w", call, err)
	}
	return fmt.Errorf("sqlstore: %s: %w", call, err)
}
