package seam

import "context"

// A Querier runs SQL on a pool or in a transaction, whatever the driver.
type Querier interface {
	Exec(ctx context.Context, statement string, args ...any) (rows int64, err error)
	// Scan reads the query's one row into columns.
	Scan(ctx context.Context, query string, args []any, columns ...any) error
}
