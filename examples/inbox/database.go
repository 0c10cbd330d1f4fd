package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"net/url"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	_ "modernc.org/sqlite"

	"github.com/hookonce/hookonce/store/sqlstore"
)

//go:embed schema.sql
var schema string

// openInbox takes a postgres:// URL, or the path of a SQLite file.
func openInbox(ctx context.Context, database string) (*inbox, error) {
	var (
		db     *sql.DB
		store  *sqlstore.Store
		driver riverdriver.Driver[*sql.Tx]
		err    error
	)
	switch scheme, _, isURL := strings.Cut(database, "://"); {
	case scheme == "postgres" || scheme == "postgresql":
		if db, err = sql.Open("pgx", database); err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(20)
		db.SetMaxIdleConns(20)
		store, driver = sqlstore.Postgres(db), riverdatabasesql.New(db)
	case isURL:
		return nil, errors.New("DATABASE_URL must start with postgres://, or be the path of a SQLite file")
	default:
		const settings = "?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate"
		if db, err = sql.Open("sqlite", "file:"+url.PathEscape(database)+settings); err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(1) // as River advises for SQLite
		store, driver = sqlstore.SQLite(db), riversqlite.New(db)
	}

	migrator, err := rivermigrate.New(driver, nil)
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	if err := store.Migrate(ctx); err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, err
	}
	return newInbox(db, store, driver)
}
