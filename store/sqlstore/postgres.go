package sqlstore

import (
	"context"
	"database/sql"
)

// Postgres returns a store in a PostgreSQL database. It keeps
// no session state, so it works behind PgBouncer in transaction mode.
func Postgres(db *sql.DB) *Store {
	return &Store{db: db, engine: postgres{db}, dialect: dialect{
		name: "postgres",
		// The insert would block behind an open CompleteTx, so it is skipped if one holds
		// the key's lock. Claims share that lock: copies with one owner must all succeed.
		claim: `
			INSERT INTO hookonce_records AS r (key, expires_at, owner)
			SELECT $1::text, ` + postgresAfter + `, $3::text WHERE pg_try_advisory_xact_lock_shared(` + postgresKeyLock + `)
			ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
			WHERE r.owner = excluded.owner OR r.expires_at <= statement_timestamp()`,
		isDone: isDoneAt(`statement_timestamp()`),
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
	err = p.db.QueryRowContext(ctx, query, key).Scan(&yes)
	return yes, err
}

func (p postgres) exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return rowsAffected(p.db.ExecContext(ctx, statement, args...))
}

func (postgres) retry(_ context.Context, f func() error) error { return f() }
