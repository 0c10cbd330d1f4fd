package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	_ "github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

var (
	sqlKinds      = []string{"postgres", "sqlite"} // through database/sql
	txKinds       = []string{"postgres", "pgx", "sqlite"}
	postgresKinds = []string{"postgres", "pgx"}
	allKinds      = []string{"postgres", "pgx", "sqlite", "redis"}
)

// started takes what a function of package servers returns.
func started(t *testing.T) func(*servers.Server, error) *servers.Server {
	return func(s *servers.Server, err error) *servers.Server {
		t.Helper()
		if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
}

// cluster is what each PostgreSQL server starts as a copy of.
var cluster *servers.Template

// A backend is an empty database of one test's own.
type backend struct {
	kind, source string
	server       *servers.Server // nil for SQLite
}

func newBackend(t *testing.T, kind string) backend {
	if kind == "pgbouncer" {
		pooler := started(t)(servers.PgBouncer(newBackend(t, "postgres").server))
		return backend{kind: "pgx", source: servers.PostgresURL(pooler.Addr, "postgres") + "&default_query_exec_mode=exec"}
	}
	if kind == "mattn" { // the other SQLite driver, with its default settings but for WAL
		return backend{kind: kind, source: "file:" + filepath.Join(t.TempDir(), "test.db") + "?_journal_mode=WAL"}
	}
	if cluster != nil && slices.Contains(postgresKinds, kind) {
		s := started(t)(cluster.Start())
		return backend{kind, servers.PostgresURL(s.Addr, "postgres"), s}
	}
	source, s, err := servers.NewDatabase(kind, t.TempDir())
	if kind != "sqlite" {
		started(t)(s, err)
	}
	return backend{kind, source, s}
}

func eachBackend(t *testing.T, kinds []string, test func(*testing.T, backend)) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { test(t, newBackend(t, kind)) })
	}
}

func (b backend) open(t *testing.T) *servers.Connection {
	c, err := servers.Open(b.kind, b.source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// pooled is migrated with a number of connections.
func (b backend) pooled(t *testing.T, size int) *servers.Connection {
	require.NoError(t, b.migrated(t).Close())
	c, err := servers.OpenPool(b.kind, b.source, size)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// migrated also makes a table "effects", for handlers to write to.
func (b backend) migrated(t *testing.T) *servers.Connection {
	c := b.open(t)
	if c.Records != nil {
		require.NoError(t, c.Records.Migrate(t.Context()))
		execute(t, c, `CREATE TABLE IF NOT EXISTS effects (id TEXT)`)
	}
	return c
}

func execute(t *testing.T, c *servers.Connection, statement string, args ...any) {
	t.Helper()
	_, err := c.DB.Exec(statement, args...)
	require.NoError(t, err)
}

func count(t *testing.T, c *servers.Connection, from string) (n int) {
	t.Helper()
	require.NoError(t, c.DB.QueryRow(`SELECT count(*) FROM `+from).Scan(&n))
	return n
}

func config(s hookonce.Scheme, store hookonce.Store) hookonce.Config {
	return hookonce.Config{Name: "test", Scheme: s, Secrets: []string{hooktest.Secret}, Store: store, Logger: slog.New(slog.DiscardHandler)}
}

func newReceiver(t *testing.T, s hookonce.Scheme, store hookonce.Store) *hookonce.Receiver {
	rc, err := hookonce.NewReceiver(config(s, store))
	require.NoError(t, err)
	return rc
}

func sample(s hookonce.Scheme, topic string) hooktest.Event {
	return hooktest.NewEvent(s, hooktest.Secret, hooktest.Sample(s, topic))
}

func payout() hooktest.Event { return sample(hookonce.Lumeo{}, "payout.settled") }
func guest() hooktest.Event  { return sample(hookonce.Luma{}, "guest.registered") }

func serve(h http.Handler, e hooktest.Event) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, e.Request("/"))
	return w
}

// counter is a handler that succeeds.
type counter struct{ atomic.Int64 }

func (c *counter) HandleDelivery(context.Context, *hookonce.Delivery) error {
	c.Add(1)
	return nil
}

// effectOnce is the handler that the docs show. beforeCommit may be nil.
func effectOnce(c *servers.Connection, beforeCommit func() error) hookonce.HandlerFunc {
	return func(ctx context.Context, d *hookonce.Delivery) error {
		tx, err := c.DB.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := tx.ExecContext(ctx, `INSERT INTO effects (id) VALUES ($1)`, d.ID); err != nil {
			return err
		}
		if err := c.SQL.CompleteTx(ctx, tx); err != nil {
			return err
		}
		if beforeCommit != nil {
			if err := beforeCommit(); err != nil {
				return err
			}
		}
		return tx.Commit()
	}
}

// effect writes the event's id in InTx's transaction, and then returns what then does. then may be nil.
func effect(c *servers.Connection, then func(context.Context) error) hookonce.HandlerFunc {
	return func(ctx context.Context, d *hookonce.Delivery) error {
		if err := c.ExecInTx(ctx, `INSERT INTO effects (id) VALUES ($1)`, d.ID); err != nil || then == nil {
			return err
		}
		return then(ctx)
	}
}

func effectInTx(c *servers.Connection, then func(context.Context) error) hookonce.Handler {
	return c.Records.InTx(effect(c, then))
}

func receive(t *testing.T, rc *hookonce.Receiver, e hooktest.Event, handler hookonce.Handler) hookonce.Result {
	h, body, err := e.Sign()
	assert.NoError(t, err)
	return rc.Receive(t.Context(), h, body, handler)
}

// numbered is a small event that differs from every other in its body and its id.
func numbered(p provider, i int) hooktest.Event {
	body := fmt.Appendf(nil, `{"id":%q,"kind":"token_transfer","type":%q,"network":"testnet"}`, eventID(i), p.topic)
	return hooktest.NewEvent(p.scheme, hooktest.Secret, body).WithID(eventID(i))
}

func eventID(i int) string { return fmt.Sprint("event-", i) }

// atOnce calls f with each number below n, each on a goroutine of its own.
func atOnce(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// command runs a program to its end, and returns what it printed.
func command(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, out)
	return string(out)
}

// checkout unpacks a commit of this repository, and returns its folder.
func checkout(t *testing.T, commit string) string {
	needHistory(t)
	dir := t.TempDir()
	command(t, "../..", nil, "git", "archive", "-o", filepath.Join(dir, "tree.tar"), commit)
	command(t, dir, nil, "tar", "xf", "tree.tar")
	return dir
}

// firstRelease is the commit whose stored formats have version 1.
const firstRelease = "aca43be"

func needHistory(t *testing.T) {
	if exec.Command("git", "rev-parse", "--git-dir").Run() != nil && os.Getenv("CI") != "true" {
		t.Skip("this copy has no git history")
	}
}
