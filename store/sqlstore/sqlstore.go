// Package sqlstore keeps hookonce's records in PostgreSQL or SQLite, and lets a
// handler commit its own writes and the "done" mark together.
//
// It uses your [*sql.DB] and imports no driver. Records expire by the database's
// clock, and ordinary calls remove expired rows in small batches.
package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/expiry"
)

// A Store is a [hookonce.Store] in a SQL database. It is safe for concurrent use.
// Call [Store.Migrate] before anything else.
type Store struct {
	db      *sql.DB
	dialect dialect
	engine  engine
	writes  atomic.Uint64
}

var _ hookonce.Store = (*Store)(nil)

// dialect is one database's SQL. $1 is the key, and a duration is in
// milliseconds, or NULL for ever.
type dialect struct {
	name           string
	claim          string // $2 ttl, $3 owner; changes no row if the key is held or done
	isDone         string
	complete       string // $2 keep
	completeTx     string // $2 keep; changes no row if a done record exists
	sweep          string
	lockMigrations []string
	hasMigrations  string
}

// engine is what differs between databases beyond the text of a statement.
type engine interface {
	ask(ctx context.Context, query, key string) (yes bool, err error)
	exec(ctx context.Context, statement string, args ...any) (rows int64, err error)
	// retry runs f, again if the database asks for that.
	retry(ctx context.Context, f func() error) error
}

const release = `DELETE FROM hookonce_records WHERE key = $1 AND owner = $2`

func isDoneAt(now string) string {
	return `EXISTS (SELECT 1 FROM hookonce_records WHERE key = $1 AND owner IS NULL AND (expires_at IS NULL OR expires_at > ` + now + `))`
}

// A write adds at most one row, so a sweep can remove them faster than they come.
const (
	writesPerSweep = 256
	rowsPerSweep   = "512"
	sweepTimeout   = 500 * time.Millisecond
)

// Claim implements [hookonce.Store].
func (s *Store) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	rows, err := s.engine.exec(ctx, s.dialect.claim, key, millis(ttl), owner)
	if err != nil {
		return 0, explain("claim", err)
	}
	if rows > 0 {
		s.sweepWhenDue(ctx)
		return hookonce.Acquired, nil
	}
	// A statement of its own sees what the winner of a race has committed.
	switch done, err := s.engine.ask(ctx, s.dialect.isDone, key); {
	case err != nil:
		return 0, explain("claim", err)
	case done:
		return hookonce.Done, nil
	}
	return hookonce.Held, nil
}

// Complete implements [hookonce.Store].
func (s *Store) Complete(ctx context.Context, key string, keep time.Duration) error {
	if _, err := s.engine.exec(ctx, s.dialect.complete, key, millis(keep)); err != nil {
		return explain("complete", err)
	}
	s.sweepWhenDue(ctx)
	return nil
}

// Release implements [hookonce.Store].
func (s *Store) Release(ctx context.Context, key, owner string) error {
	_, err := s.engine.exec(ctx, release, key, owner)
	return explain("release", err)
}

// sweepWhenDue starts with the first write, so that short-lived processes do their share.
func (s *Store) sweepWhenDue(ctx context.Context) {
	if s.writes.Add(1)%writesPerSweep != 1 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	// The caller's own write has succeeded, and expired rows do no harm until the next sweep.
	_, _ = s.engine.exec(ctx, s.dialect.sweep)
}

func millis(d time.Duration) sql.NullInt64 {
	ms, expires := expiry.Millis(d)
	return sql.NullInt64{Int64: ms, Valid: expires}
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func explain(call string, err error) error {
	if err == nil {
		return nil
	}
	const undefinedTable = "42P01"
	if sqlState(err) == undefinedTable || strings.Contains(err.Error(), "no such table") {
		return fmt.Errorf("sqlstore: %s: the table is missing: call Migrate first: %w", call, err)
	}
	return fmt.Errorf("sqlstore: %s: %w", call, err)
}
