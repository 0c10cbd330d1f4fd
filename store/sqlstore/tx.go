package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hookonce/hookonce"
)

// CompleteTx marks the handler's event done inside tx, so that the mark and the
// handler's writes commit or roll back together. ctx is the handler's context,
// or one made from it. Call it once, commit, and return the first error. A handler
// that returns nil without that commit counts as failed.
//
// If another attempt has completed the event, it rolls tx back and returns
// [hookonce.ErrDuplicate], and the receiver answers 204. Outside a claimed delivery
// it returns [hookonce.ErrNotClaimed].
func (s *Store) CompleteTx(ctx context.Context, tx *sql.Tx) error {
	return s.completeIn(ctx, tx.Rollback, func(key string, keep sql.NullInt64) (int64, error) {
		return rowsAffected(tx.ExecContext(ctx, s.dialect.completeTx, key, keep))
	})
}

// PgxTx is the part of a pgx.Tx that [CompletePgxTx] uses. Tag is pgconn.CommandTag.
type PgxTx[Tag interface{ RowsAffected() int64 }] interface {
	Exec(ctx context.Context, sql string, arguments ...any) (Tag, error)
	Rollback(ctx context.Context) error
}

// CompletePgxTx is [Store.CompleteTx] for a native pgx.Tx, on a store made by [Postgres].
func CompletePgxTx[Tag interface{ RowsAffected() int64 }](ctx context.Context, s *Store, tx PgxTx[Tag]) error {
	return s.completeIn(ctx, func() error { return tx.Rollback(ctx) }, func(key string, keep sql.NullInt64) (int64, error) {
		tag, err := tx.Exec(ctx, s.dialect.completeTx, key, keep)
		if err != nil {
			return 0, err
		}
		return tag.RowsAffected(), nil
	})
}

func (s *Store) completeIn(ctx context.Context, rollback func() error, exec func(key string, keep sql.NullInt64) (rows int64, err error)) error {
	err := hookonce.CompleteClaim(ctx, func(key string, keep time.Duration) (bool, error) {
		rows, err := exec(key, millis(keep))
		return rows > 0, explain("complete in a transaction", err)
	})
	if errors.Is(err, hookonce.ErrDuplicate) {
		// Now even a handler that ignores the error cannot commit a second effect.
		_ = rollback()
	}
	return err
}
