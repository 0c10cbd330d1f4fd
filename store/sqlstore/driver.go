package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/hookonce/hookonce/internal/seam"
)

// A pool is the user's connections, through database/sql or pgx.
type pool interface {
	seam.Querier
	// begin opens a transaction that cannot commit once ctx ends. It waits for no lock past by, unless that is zero.
	begin(ctx context.Context, by time.Time) (transaction, error)
	// size is the most connections, or 0 for no limit.
	size() int
	// native returns the *sql.DB or *pgxpool.Pool.
	native() any
}

type transaction interface {
	seam.Querier
	commit(ctx context.Context) error
	// close rolls back, unless the transaction has ended.
	close(ctx context.Context)
	// abandon is called from another goroutine when the transaction's context has ended while
	// a handler still has it. It reports whether the connection goes back to the pool.
	abandon() bool
	// native returns the *sql.Tx or pgx.Tx.
	native() any
}

type sqlQuerier struct {
	conn interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}
}

func (q sqlQuerier) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return rowsAffected(q.conn.ExecContext(ctx, statement, args...))
}

func (q sqlQuerier) Scan(ctx context.Context, query string, args []any, columns ...any) error {
	return q.conn.QueryRowContext(ctx, query, args...).Scan(columns...)
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

type sqlPool struct {
	sqlQuerier
	db *sql.DB
}

func (p sqlPool) size() int   { return p.db.Stats().MaxOpenConnections }
func (p sqlPool) native() any { return p.db }

func (p sqlPool) begin(ctx context.Context, _ time.Time) (transaction, error) {
	tx, err := p.db.BeginTx(ctx, nil)
	return sqlTx{sqlQuerier{tx}, tx}, err
}

type sqlTx struct {
	sqlQuerier
	tx *sql.Tx
}

func (t sqlTx) commit(context.Context) error { return t.tx.Commit() }
func (t sqlTx) close(context.Context)        { _ = t.tx.Rollback() } // a connection that cannot roll back is closed
func (t sqlTx) abandon() bool                { return true }         // database/sql rolls back by itself
func (t sqlTx) native() any                  { return t.tx }

type pgxQuerier[Tag pgxTag, Row pgxRow] struct{ conn pgxConn[Tag, Row] }

func (q pgxQuerier[Tag, Row]) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return rowsTagged(q.conn.Exec(ctx, statement, args...))
}

func (q pgxQuerier[Tag, Row]) Scan(ctx context.Context, query string, args []any, columns ...any) error {
	return q.conn.QueryRow(ctx, query, args...).Scan(columns...)
}

func rowsTagged[Tag pgxTag](tag Tag, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return tag.RowsAffected(), nil
}

type nativePool[Tx pgxTx[Tag, Row], Tag pgxTag, Row pgxRow] struct {
	pgxQuerier[Tag, Row]
	pool interface {
		Begin(context.Context) (Tx, error)
	}
	connections int
}

func (p nativePool[Tx, Tag, Row]) size() int   { return p.connections }
func (p nativePool[Tx, Tag, Row]) native() any { return p.pool }

func (p nativePool[Tx, Tag, Row]) begin(ctx context.Context, _ time.Time) (transaction, error) {
	tx, err := p.pool.Begin(ctx)
	return adoptPgx[Tx, Tag, Row](tx), err
}

type nativeTx[Tag pgxTag, Row pgxRow] struct {
	pgxQuerier[Tag, Row]
	tx pgxTx[Tag, Row]
}

func adoptPgx[Tx pgxTx[Tag, Row], Tag pgxTag, Row pgxRow](tx Tx) transaction {
	return nativeTx[Tag, Row]{pgxQuerier[Tag, Row]{tx}, tx}
}

func (t nativeTx[Tag, Row]) commit(ctx context.Context) error { return t.tx.Commit(ctx) }
func (t nativeTx[Tag, Row]) close(ctx context.Context)        { _ = t.tx.Rollback(ctx) } // as with database/sql
func (t nativeTx[Tag, Row]) abandon() bool                    { return false }           // a pgx.Tx is not safe for concurrent use
func (t nativeTx[Tag, Row]) native() any                      { return t.tx }
