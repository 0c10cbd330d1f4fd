package seam

import (
	"context"
	"errors"
	"strings"

	"github.com/hookonce/hookonce"
)

// A Store is what a SQL store offers.
type Store struct {
	// NewIntake returns an Intake whose calls share transactions, in which insert adds their jobs.
	NewIntake func(insert func(ctx context.Context, tx Querier, jobs []string) error) Intake

	SQLite bool
	Pool   any // the *sql.DB or *pgxpool.Pool

	Migrate func(context.Context) error
	// Transact commits what f writes. It may call f again.
	Transact func(ctx context.Context, f func(Tx) error) error
	// Exclusively is Transact for a migration, which excludes all others.
	Exclusively func(ctx context.Context, f func(Tx) error) error
}

// An Intake commits a job together with its event's record, unless a record is in the way.
type Intake func(ctx context.Context, event, signature hookonce.Record, job string) (hookonce.ClaimState, error)

// A Tx is an open transaction.
type Tx struct {
	Querier
	Native any // the *sql.Tx or pgx.Tx
}

// A Querier runs SQL on a pool or in a transaction, whatever the driver.
type Querier interface {
	Exec(ctx context.Context, statement string, args ...any) (rows int64, err error)
	// Scan reads the query's one row into columns.
	Scan(ctx context.Context, query string, args []any, columns ...any) error
}

// SQLState returns the code of a PostgreSQL driver's error, or "".
func SQLState(err error) string {
	if e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return e.SQLState()
	}
	return ""
}

// IsTableMissing reports whether either database could not find a table.
func IsTableMissing(err error) bool {
	const undefinedTable = "42P01"
	return err != nil && (SQLState(err) == undefinedTable || strings.Contains(err.Error(), "no such table"))
}
