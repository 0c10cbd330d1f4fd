package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
)

//go:embed migrations
var migrations embed.FS

// Migrations returns the numbered SQL files that [Store.Migrate] applies, for your
// own migration tool. Each records its own version, so the two ways can be mixed.
func (s *Store) Migrations() fs.FS {
	files, _ := fs.Sub(migrations, "migrations/"+s.dialect.name) // fails only on a malformed path
	return files
}

// Migrate creates or upgrades the store's tables, in one transaction. Any number of
// replicas may call it at once. It refuses a schema that a later release has written.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.engine.retry(ctx, func() error { return s.migrate(ctx) }); err != nil {
		return fmt.Errorf("sqlstore: migrate: %w", err)
	}
	return nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Glob(s.Migrations(), "*.sql")
	if err != nil {
		return err
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	version, err := s.lockVersion(ctx, tx)
	if err != nil {
		return err
	}
	if version > len(files) {
		return fmt.Errorf("the schema has version %d, and this release knows up to %d: upgrade hookonce", version, len(files))
	}
	for _, file := range files[version:] {
		script, err := fs.ReadFile(s.Migrations(), file)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, string(script)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return tx.Commit()
}

// lockVersion returns the schema's version, which then cannot change under tx.
// SQLite needs no lock: of two transactions that read and then write, one is told to retry.
func (s *Store) lockVersion(ctx context.Context, tx *sql.Tx) (version int, err error) {
	for _, statement := range s.dialect.lockMigrations {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return 0, err
		}
	}
	var exists bool
	if err := tx.QueryRowContext(ctx, s.dialect.hasMigrations).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	err = tx.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM hookonce_migrations`).Scan(&version)
	return version, err
}
