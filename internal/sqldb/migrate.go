package sqldb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// Migrations returns this database's folder of files, which has one for each dialect under "migrations".
func (db *DB) Migrations(files fs.FS) fs.FS {
	own, _ := fs.Sub(files, "migrations/"+db.name) // fails only on a malformed path
	return own
}

// Migrate brings the store's own tables up to date.
func (db *DB) Migrate(ctx context.Context, migrations fs.FS) error {
	if pool, ok := db.pool.(sqlPool); ok && fmt.Sprintf("%T", pool.db.Driver()) == "*pq.Driver" {
		return errors.New(`sqlstore: the driver lib/pq waits for ever on a server that has gone silent, so no 503 could be sent in time: ` +
			`import github.com/jackc/pgx/v5/stdlib, and open the database with sql.Open("pgx", url)`)
	}
	if err := db.Exclusively(ctx, func(tx Querier) error { return db.Apply(ctx, tx, migrations, "hookonce_migrations") }); err != nil {
		return fmt.Errorf("sqlstore: migrate: %w", err)
	}
	return nil
}

// Exclusively runs f in a transaction that excludes other migrations, and may call it again. SQLite
// needs no lock: of two transactions that read and then write, one is told to retry.
func (db *DB) Exclusively(ctx context.Context, f func(Querier) error) error {
	return db.alone(ctx, func() error {
		return db.transact(ctx, func(tx Querier) error {
			for _, statement := range db.lockMigrations {
				if _, err := tx.Exec(ctx, statement); err != nil {
					return err
				}
			}
			return f(tx)
		})
	})
}

// HasTable reports whether tx can see a table by its bare name.
func (db *DB) HasTable(ctx context.Context, tx Querier, name string) (exists bool, err error) {
	err = Scan(ctx, tx, db.hasTable, []any{name}, &exists)
	return exists, err
}

// Apply runs each file whose number is above the highest in the table of versions. Each records its own.
func (db *DB) Apply(ctx context.Context, tx Querier, migrations fs.FS, versions string) error {
	files, err := fs.Glob(migrations, "*.sql")
	if err != nil {
		return err
	}
	var version, latest int
	exists, err := db.HasTable(ctx, tx, versions)
	if exists {
		err = Scan(ctx, tx, `SELECT coalesce(max(version), 0) FROM `+versions, nil, &version)
	}
	if err != nil {
		return err
	}
	for _, file := range files {
		number, _, _ := strings.Cut(file, "_")
		if latest, err = strconv.Atoi(number); err != nil {
			return err
		}
		if latest <= version {
			continue
		}
		script, err := fs.ReadFile(migrations, file)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	if version > latest {
		return fmt.Errorf("the schema has version %d, and this release knows up to %d: upgrade hookonce", version, latest)
	}
	return nil
}
