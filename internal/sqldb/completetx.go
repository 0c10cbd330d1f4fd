package sqldb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hookonce/hookonce"
)

// CompleteTx records the handler's event as done in tx, which is a *sql.Tx or a pgx.Tx, as the pool has them.
func (db *DB) CompleteTx(ctx context.Context, tx any) error {
	adopted := db.pool.adopt(tx)
	return db.CompleteWith(ctx, adopted.Exec, func() { adopted.close(ctx) })
}

// CompleteWith is CompleteTx for a transaction of any type.
func (db *DB) CompleteWith(ctx context.Context, exec func(context.Context, string, ...any) (int64, error), rollback func()) error {
	err := hookonce.CompleteClaim(ctx, func(key string, keep time.Duration) (bool, error) {
		rows, err := exec(ctx, db.completeTx, key, millis(keep))
		if IsTableMissing(err) { // the claim was made, so the table exists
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
