package inbox

import (
	"context"
	"embed"
	"fmt"
	"io/fs"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/sqldb"
)

type sqlStore interface {
	hookonce.Store
	Migrate(context.Context) error
}

//go:embed migrations
var migrations embed.FS

// versions is the table that has a row for each format whose tables are there.
const versions = "hookonce_inbox"

// Migrations returns the numbered SQL files that [Inbox.Migrate] applies, for your own migration
// tool. On PostgreSQL, run them with the inbox's schema as the search_path. They move no entry of format 1.
func (in *Inbox) Migrations() fs.FS { return in.db.Migrations(migrations) }

// Migrate creates or upgrades the tables of the inbox and of its store. Any number of replicas may call it
// at once. It needs PostgreSQL 13 or SQLite 3.38, and refuses tables that a later release has written.
//
// It also moves the entries of format 1 out of River's tables, and then drops those. From the start of
// that move, a replica of the earlier release answers 503. If the move is cut short, the next call goes on with it.
func (in *Inbox) Migrate(ctx context.Context) error {
	if err := in.migrate(ctx); err != nil {
		return fmt.Errorf("inbox: migrate: %w", err)
	}
	return nil
}

func (in *Inbox) migrate(ctx context.Context) error {
	db := in.db
	if err := in.store.Migrate(ctx); err != nil {
		return err
	}
	if err := db.inSchema(ctx, func(tx sqldb.Querier) error {
		if err := db.checkServer(ctx, tx); err != nil {
			return err
		}
		if !db.IsSQLite() {
			// IF NOT EXISTS would need the right to create schemas even where the schema is there.
			if _, err := tx.Exec(ctx, `DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '`+db.schema+`')
				THEN CREATE SCHEMA "`+db.schema+`"; END IF; END $$`); err != nil {
				return err
			}
		}
		if err := db.Apply(ctx, tx, in.Migrations(), versions); err != nil {
			return err
		}
		return db.shutOutRiver(ctx, tx)
	}); err != nil {
		return err
	}
	return db.moveFromRiver(ctx)
}

// inSchema runs f in a transaction that excludes other migrations, and in which bare names are those of the inbox's schema.
func (db *database) inSchema(ctx context.Context, f func(sqldb.Querier) error) error {
	return db.Exclusively(ctx, func(tx sqldb.Querier) error {
		if !db.IsSQLite() {
			// With pg_temp last, no temporary table can stand in for ours in hookonce_analyze.
			if _, err := tx.Exec(ctx, `SET LOCAL search_path = "`+db.schema+`", pg_temp`); err != nil {
				return err
			}
		}
		return f(tx)
	})
}

func (db *database) checkServer(ctx context.Context, tx sqldb.Querier) error {
	name, query, oldest := "PostgreSQL", `SELECT current_setting('server_version')`, [2]int{13, 0}
	if db.IsSQLite() {
		name, query, oldest = "SQLite", `SELECT sqlite_version()`, [2]int{3, 38}
	}
	var version string
	if err := sqldb.Scan(ctx, tx, query, nil, &version); err != nil {
		return err
	}
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // a beta has no minor number
	if major < oldest[0] || major == oldest[0] && minor < oldest[1] {
		return fmt.Errorf("this is %s %s, and the inbox needs %d.%d or later", name, version, oldest[0], oldest[1])
	}
	return nil
}
