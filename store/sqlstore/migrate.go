package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
)

//go:embed migrations
var migrations embed.FS

func (r *records) migrations() fs.FS {
	files, _ := fs.Sub(migrations, "migrations/"+r.name) // fails only on a malformed path
	return files
}

func (r *records) migrate(ctx context.Context) error {
	if db, ok := r.pool.native().(*sql.DB); ok && fmt.Sprintf("%T", db.Driver()) == "*pq.Driver" {
		return errors.New(`sqlstore: the driver lib/pq waits for ever on a server that has gone silent, so no 503 could be sent in time: ` +
			`import github.com/jackc/pgx/v5/stdlib, and open the database with sql.Open("pgx", url)`)
	}
	if err := r.exclusively(ctx, func(tx transaction) error { return r.applyMigrations(ctx, tx) }); err != nil {
		return fmt.Errorf("sqlstore: migrate: %w", err)
	}
	return nil
}

// exclusively runs f in a transaction that excludes other migrations. SQLite needs
// no lock: of two transactions that read and then write, one is told to retry.
func (r *records) exclusively(ctx context.Context, f func(transaction) error) error {
	return r.transactAlone(ctx, func(tx transaction) error {
		for _, statement := range r.lockMigrations {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return f(tx)
	})
}

func (r *records) applyMigrations(ctx context.Context, tx transaction) error {
	files, err := fs.Glob(r.migrations(), "*.sql")
	if err != nil {
		return err
	}
	var exists bool
	var version int
	if err = tx.Scan(ctx, r.hasMigrations, nil, &exists); exists {
		err = tx.Scan(ctx, `SELECT coalesce(max(version), 0) FROM hookonce_migrations`, nil, &version)
	}
	if err != nil {
		return err
	}
	if version > len(files) {
		return fmt.Errorf("the schema has version %d, and this release knows up to %d: upgrade hookonce", version, len(files))
	}
	for _, file := range files[version:] {
		script, err := fs.ReadFile(r.migrations(), file)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}
