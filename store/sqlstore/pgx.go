package sqlstore

import (
	"context"
	"io/fs"
	"time"

	"github.com/hookonce/hookonce"
)

// PgxTx is the part of a pgx.Tx that [CompletePgxTx] uses. Tag is pgconn.CommandTag.
type PgxTx[Tag interface{ RowsAffected() int64 }] interface {
	Exec(ctx context.Context, sql string, arguments ...any) (Tag, error)
	Rollback(ctx context.Context) error
}

// These describe pgx's types, so that Go can infer them and this package need not import them.
type (
	pgxTag  interface{ RowsAffected() int64 }
	pgxStat interface{ MaxConns() int32 }
	pgxRow  interface{ Scan(columns ...any) error }

	pgxConn[Tag pgxTag, Row pgxRow] interface {
		Exec(ctx context.Context, sql string, arguments ...any) (Tag, error)
		QueryRow(ctx context.Context, sql string, arguments ...any) Row
	}
	pgxTx[Tag pgxTag, Row pgxRow] interface {
		pgxConn[Tag, Row]
		Commit(ctx context.Context) error
		Rollback(ctx context.Context) error
	}
	pgxPool[Tx pgxTx[Tag, Row], Tag pgxTag, Row pgxRow, Stat pgxStat] interface {
		pgxConn[Tag, Row]
		Begin(ctx context.Context) (Tx, error)
		Stat() Stat
	}
)

// A PgxStore is a [Store] on a pgx pool. Its type is *sqlstore.PgxStore[pgx.Tx].
type PgxStore[Tx any] struct {
	port
	records *records
	adopt   func(Tx) transaction
}

var _ hookonce.Store = (*PgxStore[struct{}])(nil)

// Pgx returns a store in a PostgreSQL database, for a service that has a
// *pgxpool.Pool and no [database/sql]. It uses the same table as [Postgres].
//
//	store := sqlstore.Pgx(pool)
func Pgx[Tx pgxTx[Tag, Row], Tag pgxTag, Row pgxRow, Stat pgxStat](pool pgxPool[Tx, Tag, Row, Stat]) *PgxStore[Tx] {
	s := &PgxStore[Tx]{
		records: newPostgres(nativePool[Tx, Tag, Row]{pgxQuerier[Tag, Row]{pool}, pool, int(pool.Stat().MaxConns())}),
		adopt:   adoptPgx[Tx, Tag, Row],
	}
	s.port = s.records.offerAs(s)
	return s
}

// Migrate is like [Store.Migrate].
func (s *PgxStore[Tx]) Migrate(ctx context.Context) error { return s.records.migrate(ctx) }

// Migrations is like [Store.Migrations].
func (s *PgxStore[Tx]) Migrations() fs.FS { return s.records.migrations() }

// InTx is like [Store.InTx].
func (s *PgxStore[Tx]) InTx(h hookonce.Handler) hookonce.Handler { return s.records.inTx(h) }

// Tx is like [Store.Tx].
func (s *PgxStore[Tx]) Tx(ctx context.Context) Tx { return s.records.txIn(ctx).(Tx) }

// CompleteTx is like [Store.CompleteTx].
func (s *PgxStore[Tx]) CompleteTx(ctx context.Context, tx Tx) error {
	adopted := s.adopt(tx)
	return s.records.completeIn(ctx, adopted.Exec, func() { adopted.close(ctx) })
}

// Claim implements [hookonce.Store].
func (s *PgxStore[Tx]) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	return s.records.claimKey(ctx, key, owner, ttl)
}

// ClaimSigned is the optional method of a [hookonce.Store] that claims a signature and its event in one write.
func (s *PgxStore[Tx]) ClaimSigned(ctx context.Context, event, signature hookonce.Record) (hookonce.ClaimState, error) {
	return s.records.claim(ctx, event, signature)
}

// Complete implements [hookonce.Store].
func (s *PgxStore[Tx]) Complete(ctx context.Context, key string, keep time.Duration) error {
	return s.records.complete(ctx, key, keep)
}

// Release implements [hookonce.Store].
func (s *PgxStore[Tx]) Release(ctx context.Context, key, owner string) error {
	return s.records.release(ctx, key, owner)
}
