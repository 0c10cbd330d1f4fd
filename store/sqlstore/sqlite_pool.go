package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"
)

// sqlitePool keeps prepared statements, and corrects two settings for the length of
// each transaction. Only the holder of the turn uses it, so it needs no lock.
type sqlitePool struct {
	db       *sql.DB
	prepared map[string]*sql.Stmt // closed with db
	wanted   []string             // to prepare once no transaction holds what may be the only connection

	surveyed    bool
	busyTimeout time.Duration
	synchronous int
}

const synchronousFull = 2

func (p *sqlitePool) size() int   { return p.db.Stats().MaxOpenConnections }
func (p *sqlitePool) native() any { return p.db }

// ready reports whether the connections' own settings will do until by. They do not
// if a wait for the lock could run past it, since some drivers cannot cut that wait
// short, or if a commit is not flushed, as is mattn/go-sqlite3's default in WAL mode.
func (p *sqlitePool) ready(ctx context.Context, by time.Time) (bool, error) {
	if !p.surveyed {
		var ms int64
		if err := p.db.QueryRowContext(ctx, `PRAGMA busy_timeout`).Scan(&ms); err != nil {
			return false, err
		}
		if err := p.db.QueryRowContext(ctx, `PRAGMA synchronous`).Scan(&p.synchronous); err != nil {
			return false, err
		}
		p.surveyed, p.busyTimeout = true, time.Duration(ms)*time.Millisecond
	}
	for _, statement := range p.wanted {
		_, _ = p.statement(ctx, statement) // one that fails reports its error when it runs
	}
	p.wanted = nil
	return p.synchronous >= synchronousFull && (by.IsZero() || time.Until(by) > p.busyTimeout), nil
}

func (p *sqlitePool) statement(ctx context.Context, text string) (stmt *sql.Stmt, err error) {
	if stmt = p.prepared[text]; stmt == nil {
		if stmt, err = p.db.PrepareContext(ctx, text); err == nil {
			p.prepared[text] = stmt
		}
	}
	return stmt, err
}

func (p *sqlitePool) Exec(ctx context.Context, statement string, args ...any) (rows int64, err error) {
	err = p.run(ctx, statement, func(stmt *sql.Stmt) error {
		rows, err = rowsAffected(stmt.ExecContext(ctx, args...))
		return err
	})
	return rows, err
}

func (p *sqlitePool) Scan(ctx context.Context, query string, args []any, columns ...any) error {
	return p.run(ctx, query, func(stmt *sql.Stmt) error { return stmt.QueryRowContext(ctx, args...).Scan(columns...) })
}

func (p *sqlitePool) run(ctx context.Context, text string, use func(*sql.Stmt) error) error {
	by, _ := ctx.Deadline()
	ready, err := p.ready(ctx, by)
	if err != nil {
		return err
	}
	stmt, err := p.statement(ctx, text)
	if err != nil {
		return err
	}
	if ready {
		return use(stmt)
	}
	tx, err := p.beginCorrected(ctx)
	if err != nil {
		return err
	}
	defer tx.close(ctx)
	if err := use(tx.tx.StmtContext(ctx, stmt)); err != nil {
		return err
	}
	return tx.commit(ctx)
}

func (p *sqlitePool) begin(ctx context.Context, by time.Time) (transaction, error) {
	switch ready, err := p.ready(ctx, by); {
	case err != nil:
		return nil, err
	case !ready:
		return p.beginCorrected(ctx)
	}
	tx, err := p.db.BeginTx(ctx, nil)
	return &sqliteTx{sqlTx: sqlTx{sqlQuerier{tx}, tx}, pool: p}, err
}

// shortWait is how long a corrected transaction waits for a lock before the store retries it.
const shortWait = 100 * time.Millisecond

func (p *sqlitePool) beginCorrected(ctx context.Context) (*sqliteTx, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	t := &sqliteTx{pool: p, corrected: conn}
	if err = set(conn, min(p.busyTimeout, shortWait), max(p.synchronous, synchronousFull)); err == nil {
		t.tx, err = conn.BeginTx(ctx, nil)
	}
	if err != nil {
		t.restore()
		return nil, err
	}
	t.sqlQuerier = sqlQuerier{t.tx}
	return t, nil
}

func set(conn *sql.Conn, busyTimeout time.Duration, synchronous int) error {
	_, err := conn.ExecContext(context.Background(), fmt.Sprintf(`PRAGMA busy_timeout = %d; PRAGMA synchronous = %d`, busyTimeout.Milliseconds(), synchronous))
	return err
}

type sqliteTx struct {
	sqlTx
	pool      *sqlitePool
	corrected *sql.Conn // nil if the settings are the user's own
	text      string    // of last
	last      *sql.Stmt
}

// statement returns nil for one that is not prepared yet. A script has no arguments, and never is.
func (t *sqliteTx) statement(text string, args []any) *sql.Stmt {
	switch prepared := t.pool.prepared[text]; {
	case text == t.text:
	case prepared != nil:
		t.text, t.last = text, t.tx.StmtContext(context.Background(), prepared)
	default:
		if t.text, t.last = text, nil; len(args) > 0 {
			t.pool.wanted = append(t.pool.wanted, text)
		}
	}
	return t.last
}

// Exec leaves cancelling to the transaction's own context. A driver starts a goroutine
// to watch each statement's, and that costs as much as the statement.
func (t *sqliteTx) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	if stmt := t.statement(statement, args); stmt != nil {
		return rowsAffected(stmt.ExecContext(context.Background(), args...))
	}
	return t.sqlTx.Exec(ctx, statement, args...)
}

func (t *sqliteTx) Scan(ctx context.Context, query string, args []any, columns ...any) error {
	if stmt := t.statement(query, args); stmt != nil {
		return stmt.QueryRowContext(ctx, args...).Scan(columns...)
	}
	return t.sqlTx.Scan(ctx, query, args, columns...)
}

func (t *sqliteTx) close(ctx context.Context) {
	t.sqlTx.close(ctx)
	if t.corrected != nil {
		t.restore()
	}
}

func (t *sqliteTx) restore() {
	if set(t.corrected, t.pool.busyTimeout, t.pool.synchronous) != nil {
		_ = t.corrected.Raw(func(any) error { return driver.ErrBadConn }) // so that the pool drops it
	}
	_ = t.corrected.Close()
}
