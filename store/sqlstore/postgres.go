package sqlstore

import (
	"context"
	"database/sql"
	"errors"
)

// Postgres returns a store in a PostgreSQL database. It keeps
// no session state, so it works behind PgBouncer in transaction mode.
func Postgres(db *sql.DB) *Store {
	return &Store{db: db, engine: postgres{db}, dialect: dialect{
		name: "postgres",
		// The insert is skipped for a done key, whose row it would lock and so write to,
		// and while an open CompleteTx holds the key's lock, behind which it would block.
		// Claims share that lock: copies with one owner must all succeed.
		claim: `
			INSERT INTO hookonce_records AS r (key, expires_at, owner)
			SELECT $1::text, ` + postgresAfter + `, $3::text
			WHERE NOT ` + isDoneAt(`statement_timestamp()`) + ` AND pg_try_advisory_xact_lock_shared(` + postgresKeyLock + `)
			ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
			WHERE r.owner = excluded.owner OR r.expires_at <= statement_timestamp()`,
		isDone: `SELECT ` + isDoneAt(`statement_timestamp()`),
		complete: `
			INSERT INTO hookonce_records AS r (key, expires_at) VALUES ($1, ` + postgresAfter + `) ` + postgresMarkDone + `
			WHERE r.owner IS NOT NULL OR r.expires_at < coalesce(excluded.expires_at, 'infinity')`,
		// The lock tells a claim that this row is tied up in an open transaction.
		completeTx: `
			INSERT INTO hookonce_records AS r (key, expires_at)
			SELECT $1::text, ` + postgresAfter + ` FROM pg_advisory_xact_lock(` + postgresKeyLock + `) ` + postgresMarkDone + `
			WHERE r.owner IS NOT NULL OR r.expires_at <= statement_timestamp()`,
		sweep: `
			DELETE FROM hookonce_records WHERE ctid = ANY (ARRAY (
				SELECT ctid FROM hookonce_records WHERE expires_at <= statement_timestamp()
				ORDER BY expires_at LIMIT ` + rowsPerSweep + ` FOR UPDATE SKIP LOCKED))`,
		lockMigrations: []string{
			// At a stricter level, the wait for the lock would hide what its holder did.
			`SET TRANSACTION ISOLATION LEVEL READ COMMITTED`,
			`SELECT pg_advisory_xact_lock(hashtextextended('hookonce_migrations', 0))`,
		},
		hasMigrations: `SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'hookonce_migrations' AND pg_table_is_visible(oid))`,
	}}
}

// now() would be the start of the handler's transaction, however long ago.
const (
	postgresAfter    = `statement_timestamp() + $2::bigint * interval '1 millisecond'`
	postgresKeyLock  = `hashtextextended($1, 0)`
	postgresMarkDone = `ON CONFLICT (key) DO UPDATE SET owner = NULL, expires_at = excluded.expires_at`
)

type postgres struct{ db *sql.DB }

func (p postgres) ask(ctx context.Context, query, key string) (yes bool, err error) {
	err = p.retry(ctx, func() error { return p.db.QueryRowContext(ctx, query, key).Scan(&yes) })
	return yes, err
}

func (p postgres) exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = p.retry(ctx, func() error {
		rows, err = rowsAffected(p.db.ExecContext(ctx, statement, args...))
		return err
	})
	return rows, err
}

// retry matters where the database's default isolation is above read committed.
func (postgres) retry(ctx context.Context, f func() error) error {
	const serializationFailure = "40001"
	for {
		if err := f(); sqlState(err) != serializationFailure || ctx.Err() != nil {
			return err
		}
	}
}

// sqlState returns the code of a PostgreSQL driver's error, or "".
func sqlState(err error) string {
	if e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return e.SQLState()
	}
	return ""
}
