package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/seam"
)

// CompleteTx records the handler's event as done inside a transaction of your own,
// so that the record and the handler's writes commit or roll back together.
// [Store.InTx] is shorter and faster, where it fits. ctx is the handler's context,
// or one made from it. Call CompleteTx once, commit, and return the first error:
//
//	if err := store.CompleteTx(ctx, tx); err != nil {
//		return err
//	}
//	return tx.Commit()
//
// A handler that returns nil without that commit counts as failed. If another
// attempt has completed the event, CompleteTx rolls tx back and returns
// [hookonce.ErrDuplicate], and the receiver answers 204. Outside a claimed delivery
// it returns [hookonce.ErrNotClaimed].
func (s *Store) CompleteTx(ctx context.Context, tx *sql.Tx) error {
	return s.records.completeIn(ctx, sqlQuerier{tx}.Exec, func() { _ = tx.Rollback() })
}

// CompletePgxTx is [Store.CompleteTx] for a pgx.Tx, on a store made by [Postgres].
func CompletePgxTx[Tag interface{ RowsAffected() int64 }](ctx context.Context, s *Store, tx PgxTx[Tag]) error {
	return s.records.completeIn(ctx, func(ctx context.Context, statement string, args ...any) (int64, error) {
		return rowsTagged(tx.Exec(ctx, statement, args...))
	}, func() { _ = tx.Rollback(ctx) })
}

func (r *records) completeIn(ctx context.Context, exec func(context.Context, string, ...any) (int64, error), rollback func()) error {
	err := hookonce.CompleteClaim(ctx, func(key string, keep time.Duration) (bool, error) {
		rows, err := exec(ctx, r.completeTx, key, millis(keep))
		if seam.IsTableMissing(err) { // the claim was made, so the table exists
			return false, fmt.Errorf("sqlstore: CompleteTx: the transaction cannot see table hookonce_records: it must be on the store's database, "+
				"and on PostgreSQL its search_path must include the store's schema: %w", err)
		}
		return rows > 0, explain("CompleteTx", err)
	})
	if errors.Is(err, hookonce.ErrDuplicate) {
		rollback() // now even a handler that ignores the error cannot commit a second effect
	}
	return err
}
