package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

var (
	sqlKinds = []string{"postgres", "sqlite"}
	allKinds = []string{"postgres", "sqlite", "redis"}
)

// started takes what a function of package servers returns.
func started(t *testing.T) func(*servers.Server, error) *servers.Server {
	return func(s *servers.Server, err error) *servers.Server {
		t.Helper()
		if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("CI") != "true" {
			fmt.Printf("SKIP %s: %v\n", t.Name(), err) // t.Skip alone is silent without -v
			t.SkipNow()
		}
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
}

// A backend is an empty database of one test's own.
type backend struct {
	kind, source string
	server       *servers.Server // nil for SQLite
}

func newBackend(t *testing.T, kind string) backend {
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

// migrated also makes a table "effects", for handlers to write to.
func (b backend) migrated(t *testing.T) *servers.Connection {
	c := b.open(t)
	if c.SQL != nil {
		require.NoError(t, c.SQL.Migrate(t.Context()))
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
