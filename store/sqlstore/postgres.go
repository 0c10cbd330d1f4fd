package sqlstore

import (
	"context"
	"database/sql"

	"github.com/hookonce/hookonce"
)

// Postgres returns a store in a PostgreSQL database. It keeps
// no session state, so it works behind PgBouncer in transaction mode.
func Postgres(db *sql.DB) *Store {
	return &Store{db: db, engine: postgres{db}, dialect: dialect{
		name: "postgres",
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

// postgresClaim reads first, so a duplicate writes nothing and waits for nothing.
// It then inserts, unless an open CompleteTx holds the key's lock: the insert would
// block behind it. Claims share that lock, since copies with one owner must all
// succeed. If the insert loses a race, no row comes back, and that means held.
const postgresClaim = `
	WITH taken AS (
		SELECT owner IS NULL AS done FROM hookonce_records
		WHERE key = $1 AND owner IS DISTINCT FROM $3 AND coalesce(expires_at > statement_timestamp(), true)
	), claimed AS (
		INSERT INTO hookonce_records AS r (key, owner, expires_at)
		SELECT $1, $3, ` + postgresAfter + `
		WHERE CASE WHEN EXISTS (SELECT FROM taken) THEN false ELSE pg_try_advisory_xact_lock_shared(` + postgresKeyLock + `) END
		ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
		WHERE r.owner = excluded.owner OR r.expires_at <= statement_timestamp()
		RETURNING 1
	)
	SELECT EXISTS (SELECT FROM claimed), EXISTS (SELECT FROM taken WHERE done)`

type postgres struct{ db *sql.DB }

func (p postgres) claim(ctx context.Context, key, owner string, ttl sql.NullInt64) (hookonce.ClaimState, error) {
	var acquired, done bool
	switch err := p.db.QueryRowContext(ctx, postgresClaim, key, ttl, owner).Scan(&acquired, &done); {
	case err != nil:
		return 0, err
	case acquired:
		return hookonce.Acquired, nil
	case done:
		return hookonce.Done, nil
	}
	return hookonce.Held, nil
}

func (p postgres) exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return rowsAffected(p.db.ExecContext(ctx, statement, args...))
}

func (postgres) retry(_ context.Context, f func() error) error { return f() }
