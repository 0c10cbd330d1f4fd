package sqlstore

import (
	"context"

	"github.com/hookonce/hookonce/internal/sqldb"
)

// A PgxStore is on a pgx pool. Its type is *sqlstore.PgxStore[pgx.Tx].
type PgxStore[Tx any] = Of[Tx]

// Pgx returns a store in a PostgreSQL database, for a service that has a
// *pgxpool.Pool and no [database/sql]. It uses the same table as [Postgres].
//
//	store := sqlstore.Pgx(pool)
func Pgx[Tx sqldb.PgxTx[Tag, Rows], Tag sqldb.PgxTag, Rows sqldb.PgxRows, Stat sqldb.PgxStat](pool sqldb.PgxPool[Tx, Tag, Rows, Stat]) *PgxStore[Tx] {
	return (*PgxStore[Tx])(sqldb.Pgx(pool))
}

// PgxTx is the part of a pgx.Tx that [CompletePgxTx] uses. Tag is pgconn.CommandTag.
type PgxTx[Tag interface{ RowsAffected() int64 }] interface {
	Exec(ctx context.Context, sql string, arguments ...any) (Tag, error)
	Rollback(ctx context.Context) error
}

// CompletePgxTx is [Of.CompleteTx] for a pgx.Tx, on a store made by [Postgres].
func CompletePgxTx[Tag interface{ RowsAffected() int64 }](ctx context.Context, s *Store, tx PgxTx[Tag]) error {
	return s.db().CompleteWith(ctx, func(ctx context.Context, statement string, args ...any) (int64, error) {
		return sqldb.RowsTagged(tx.Exec(ctx, statement, args...))
	}, func() { _ = tx.Rollback(ctx) })
}
