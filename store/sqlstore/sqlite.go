package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// SQLite returns a store in a SQLite file, version 3.24 or later. The store's own
// calls take turns and wait out a busy database, so they need no settings. If
// your code writes to the file too, open it like this (for modernc.org/sqlite):
//
//	sql.Open("sqlite", "file:app.db?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate")
func SQLite(db *sql.DB) *Store {
	return &Store{db: db, engine: &sqlite{db: db, turn: make(chan struct{}, 1), prepared: map[string]*sql.Stmt{}}, dialect: dialect{
		name:       "sqlite",
		claim:      sqliteClaim,
		isDone:     `SELECT ` + isDoneAt(sqliteNow),
		complete:   sqliteMarkDone + `excluded.expires_at IS NULL AND expires_at IS NOT NULL OR expires_at < excluded.expires_at`,
		completeTx: sqliteMarkDone + `expires_at <= ` + sqliteNow,
		sweep: `
			DELETE FROM hookonce_records WHERE key IN (
				SELECT key FROM hookonce_records WHERE expires_at <= ` + sqliteNow + ` ORDER BY expires_at LIMIT ` + rowsPerSweep + `)`,
		hasMigrations: `SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'hookonce_migrations')`,
	}}
}

// Some drivers number parameters by first appearance, so $1, $2 and $3 come in order.
const (
	sqliteNow = `CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)`

	sqliteMarkDone = `
		INSERT INTO hookonce_records (key, expires_at) VALUES ($1, ` + sqliteNow + ` + $2)
		ON CONFLICT (key) DO UPDATE SET owner = NULL, expires_at = excluded.expires_at
		WHERE owner IS NOT NULL OR `

	// No RETURNING: the commit would then happen after the row is read, where a
	// driver can drop its error.
	sqliteClaim = `
		INSERT INTO hookonce_records (key, expires_at, owner) VALUES ($1, ` + sqliteNow + ` + $2, $3)
		ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
		WHERE owner = excluded.owner OR expires_at <= ` + sqliteNow
)

type sqlite struct {
	db *sql.DB
	// SQLite has one writer. A queue here is fair, and its busy handler is not.
	turn     chan struct{}
	prepared map[string]*sql.Stmt // guarded by turn; closed with db
}

func (s *sqlite) ask(ctx context.Context, query, key string) (yes bool, err error) {
	err = s.run(ctx, query, func(stmt *sql.Stmt) error { return stmt.QueryRowContext(ctx, key).Scan(&yes) })
	return yes, err
}

func (s *sqlite) exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = s.run(ctx, statement, func(stmt *sql.Stmt) error {
		rows, err = rowsAffected(stmt.ExecContext(ctx, args...))
		return err
	})
	return rows, err
}

func (s *sqlite) run(ctx context.Context, statement string, use func(*sql.Stmt) error) error {
	return s.retry(ctx, func() error {
		if s.prepared[statement] == nil {
			stmt, err := s.db.PrepareContext(ctx, statement)
			if err != nil {
				return err
			}
			s.prepared[statement] = stmt
		}
		return use(s.prepared[statement])
	})
}

func (s *sqlite) retry(ctx context.Context, f func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		err := f()
		// With no driver imported, SQLite's own wording is what identifies SQLITE_BUSY.
		if err == nil || !strings.Contains(err.Error(), "is locked") {
			return err
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
