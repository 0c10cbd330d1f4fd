package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/hookonce/hookonce/internal/seam"
)

// A database hides which of River's three drivers is in use.
type database struct {
	*seam.Store
	sqlite   bool
	schema   string // empty on SQLite
	poolSize int    // 0 if there is no limit
	insert   string // adds jobs from their arguments in $1
	woken    chan struct{}

	reader    client // is never started
	newClient func(*river.Config) (client, error)
	queryRow  func(ctx context.Context, query string, args ...any) row
	// migrateRiver applies River's next migration in tx, and reports whether there was one.
	migrateRiver func(ctx context.Context, tx seam.Tx) (bool, error)
}

// client is the part of a river.Client that does not depend on its driver.
type client interface {
	Start(context.Context) error
	Stopped() <-chan struct{}
	JobList(context.Context, *river.JobListParams) (*river.JobListResult, error)
}

type row interface{ Scan(columns ...any) error }

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,45}$`)

func newDatabase(store *seam.Store, schema string) (*database, error) {
	db := &database{Store: store, sqlite: store.SQLite, woken: make(chan struct{}, 1)}
	if !db.sqlite {
		// PostgreSQL reads a name without quotes in lower case.
		if db.schema = cmp.Or(strings.ToLower(strings.TrimSpace(schema)), "hookonce_inbox"); !schemaName.MatchString(db.schema) {
			return nil, fmt.Errorf("the Schema %q must have up to 46 letters, digits and underscores, and not start with a digit", schema)
		}
	}
	into, values := `INSERT INTO `+db.table("river_job")+` (kind, queue, max_attempts, `, fmt.Sprintf(`'%s', '%s', %d, `, jobKind, queueName, attemptCeiling)
	db.insert = into + `args) SELECT ` + values + `jsonb_array_elements($1::text::jsonb)`

	switch pool := store.Pool.(type) {
	case *pgxpool.Pool:
		db.poolSize = int(pool.Config().MaxConns)
		db.queryRow = func(ctx context.Context, query string, args ...any) row { return pool.QueryRow(ctx, query, args...) }
		// Any other mode is the sign of PgBouncer, through which LISTEN does not work.
		if pool.Config().ConnConfig.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
			return db, use(db, wakingDriver[pgx.Tx]{riverpgxv5.New(pool), db.woken})
		}
		db.insert = `WITH jobs AS (` + db.insert + `) SELECT pg_notify('` + db.schema + `.` + insertTopic + `', '` + insertNotice + `')`
		return db, use(db, riverpgxv5.New(pool))
	case *sql.DB:
		db.poolSize = pool.Stats().MaxOpenConnections
		db.queryRow = func(ctx context.Context, query string, args ...any) row {
			return pool.QueryRowContext(ctx, query, args...)
		}
		if !db.sqlite {
			return db, use(db, wakingDriver[*sql.Tx]{riverdatabasesql.New(pool), db.woken})
		}
		db.insert = into + `args, created_at, scheduled_at) VALUES (` + values + `jsonb($1), ` + db.now() + `, ` + db.now() + `)`
		return db, use(db, wakingDriver[*sql.Tx]{riversqlite.New(pool), db.woken})
	}
	return nil, fmt.Errorf("River cannot use a pool of type %T: give sqlstore.Pgx the *pgxpool.Pool itself", store.Pool) //nolint:staticcheck // River is a name
}

func use[Tx any](db *database, driver riverdriver.Driver[Tx]) (err error) {
	db.newClient = func(c *river.Config) (client, error) {
		c.Schema = db.schema
		return river.NewClient(driver, c)
	}
	db.migrateRiver = func(ctx context.Context, tx seam.Tx) (bool, error) {
		migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Schema: db.schema, Logger: warningsOf(nil)})
		if err != nil {
			return false, err
		}
		// Only a transaction of ours can hold the lock. MigrateTx is deprecated because some steps cannot share one, and here none does.
		result, err := migrator.MigrateTx(ctx, tx.Native.(Tx), rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{MaxSteps: 1}) //nolint:staticcheck // see above
		return err == nil && len(result.Versions) > 0, err
	}
	db.reader, err = db.newClient(&river.Config{Logger: warningsOf(nil)})
	return err
}

// insertJobs writes River's rows directly. Its own insert takes more round trips, and on SQLite prepares its statement each time.
func (db *database) insertJobs(ctx context.Context, tx seam.Querier, jobs []string) error {
	if !db.sqlite {
		jobs = []string{"[" + strings.Join(jobs, ",") + "]"}
	}
	for _, args := range jobs {
		if _, err := tx.Exec(ctx, db.insert, args); err != nil {
			return err
		}
	}
	return nil
}

func (db *database) table(name string) string {
	if db.sqlite {
		return name
	}
	return `"` + db.schema + `".` + name
}

// field is the SQL for a member of a job's delivery.
func (db *database) field(name string) string {
	if db.sqlite {
		return `(args ->> '$.delivery.` + name + `')`
	}
	return `(args -> 'delivery' ->> '` + name + `')`
}

func (db *database) now() string {
	if db.sqlite {
		return `datetime('now', 'subsec')`
	}
	return `now()`
}

// timeValue spells a time as River stores it.
func (db *database) timeValue(t time.Time) any {
	if db.sqlite {
		return t.UTC().Format("2006-01-02 15:04:05.000")
	}
	return t
}

func explain(call string, err error) error {
	switch {
	case err == nil:
		return nil
	case seam.IsTableMissing(err):
		return fmt.Errorf("inbox: %s: there is no inbox in this database or schema: check the settings, or call Migrate first: %w", call, err)
	}
	return fmt.Errorf("inbox: %s: %w", call, err)
}
