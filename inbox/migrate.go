package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/hookonce/hookonce/internal/seam"
)

// formatVersion is kept in table hookonce_inbox, which also shows that the River tables beside it are ours.
const formatVersion = 1

// Migrate creates or upgrades the tables of the inbox and of its store. Any number
// of replicas may call it at once.
//
// A River client cleans and schedules a whole table, so the inbox cannot share one.
// On PostgreSQL it has a schema of its own. On SQLite, Migrate refuses a file that
// another River client uses, and makes the file refuse such a client later.
func (in *Inbox) Migrate(ctx context.Context) error {
	if err := in.migrate(ctx); err != nil {
		return fmt.Errorf("inbox: migrate: %w", err)
	}
	return nil
}

func (in *Inbox) migrate(ctx context.Context) error {
	db := in.db
	if err := db.checkBusyTimeout(ctx); err != nil {
		return err
	}
	if err := db.Migrate(ctx); err != nil {
		return err
	}
	if err := db.Exclusively(ctx, func(tx seam.Tx) error { return db.claimTables(ctx, tx, in.config.Adopt) }); err != nil {
		return err
	}
	for more := true; more; {
		if err := db.Exclusively(ctx, func(tx seam.Tx) (err error) {
			if more, err = db.migrateRiver(ctx, tx); more || err != nil {
				return err
			}
			if err := db.checkOnlyWebhooks(ctx, tx); err != nil {
				return err
			}
			return db.addMissing(ctx, tx, in.config.Adopt)
		}); err != nil {
			return err
		}
	}
	return nil
}

// checkBusyTimeout is needed because River, unlike the store, does not wait for a busy file.
func (db *database) checkBusyTimeout(ctx context.Context) error {
	if !db.sqlite || db.poolSize == 1 {
		return nil
	}
	var ms int
	if err := db.queryRow(ctx, `PRAGMA busy_timeout`).Scan(&ms); err != nil || ms > 0 {
		return err
	}
	return errors.New("the SQLite file needs a busy timeout: open it with ?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate")
}

// has reports whether a table, an index or a trigger exists.
func (db *database) has(ctx context.Context, tx seam.Tx, name string) (exists bool, err error) {
	query := `SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = $1)`
	if !db.sqlite {
		query = `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = $1 AND nspname = '` + db.schema + `')`
	}
	err = tx.Scan(ctx, query, []any{name}, &exists)
	return exists, err
}

// claimTables makes sure that the River tables, present or to come, are the inbox's alone.
func (db *database) claimTables(ctx context.Context, tx seam.Tx, adopt bool) error {
	marker := db.table("hookonce_inbox")
	if ours, err := db.has(ctx, tx, "hookonce_inbox"); err != nil {
		return err
	} else if ours {
		var version int
		if err := tx.Scan(ctx, `SELECT max(version) FROM `+marker, nil, &version); err != nil || version <= formatVersion {
			return err
		}
		return fmt.Errorf("the inbox has format version %d, and this release knows up to %d: upgrade hookonce", version, formatVersion)
	}
	if err := db.checkVacant(ctx, tx, adopt); err != nil {
		return err
	}
	if !db.sqlite {
		// IF NOT EXISTS would need the right to create schemas even where the schema is there.
		if _, err := tx.Exec(ctx, `DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '`+db.schema+`')
			THEN CREATE SCHEMA "`+db.schema+`"; END IF; END $$`); err != nil {
			return err
		}
	}
	_, err := tx.Exec(ctx, fmt.Sprintf(`CREATE TABLE %[1]s (version integer PRIMARY KEY); INSERT INTO %[1]s VALUES (%d)`, marker, formatVersion))
	return err
}

var errShared = errors.New("another River client uses these tables, and each would clean away the other's jobs: " +
	"give the inbox a SQLite file or a Config.Schema of its own, or set Config.Adopt if the tables hold only webhooks")

func (db *database) checkVacant(ctx context.Context, tx seam.Tx, adopt bool) error {
	switch exists, err := db.has(ctx, tx, "river_job"); {
	case err != nil || !exists:
		return err
	case !adopt:
		return errShared
	}
	return db.checkNoJob(ctx, tx, `kind <> '`+jobKind+`' OR `+db.field("id")+` IS NULL`)
}

// checkOnlyWebhooks runs at every start, so its condition is one that an index can answer.
func (db *database) checkOnlyWebhooks(ctx context.Context, tx seam.Tx) error {
	return db.checkNoJob(ctx, tx, `kind < '`+jobKind+`' OR kind > '`+jobKind+`'`)
}

func (db *database) checkNoJob(ctx context.Context, tx seam.Tx, condition string) error {
	var found bool
	if err := tx.Scan(ctx, `SELECT EXISTS (SELECT 1 FROM `+db.table("river_job")+` WHERE `+condition+`)`, nil, &found); err != nil || !found {
		return err
	}
	return errShared
}

// addMissing runs after each of River's upgrades, which may build its table anew. It looks
// first, because even CREATE INDEX IF NOT EXISTS would wait for a lock and stop all writes.
func (db *database) addMissing(ctx context.Context, tx seam.Tx, adopt bool) error {
	jobs := db.table("river_job")
	objects := map[string]string{
		"hookonce_inbox_event": `CREATE INDEX %s ON ` + jobs + ` (` + db.field("id") + `, id)`,
		"hookonce_inbox_state": `CREATE INDEX %s ON ` + jobs + ` (` + stateOfJob + `, id)`,
	}
	const refuse = ` BEGIN SELECT RAISE(ABORT, 'these River tables belong to a hookonce inbox: give your own River client another file'); END`
	if db.sqlite {
		objects["hookonce_inbox_only_jobs"] = `CREATE TRIGGER %s BEFORE INSERT ON river_job WHEN new.kind <> '` + jobKind + `'` + refuse
	}
	if db.sqlite && !adopt {
		objects["hookonce_inbox_only_queue"] = `CREATE TRIGGER %s BEFORE INSERT ON river_queue WHEN new.name <> '` + queueName + `'` + refuse
	}
	for name, create := range objects {
		exists, err := db.has(ctx, tx, name)
		if err == nil && !exists {
			_, err = tx.Exec(ctx, fmt.Sprintf(create, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
