package integration

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/lib/pq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
	"github.com/hookonce/hookonce/store/redisstore"
	"github.com/hookonce/hookonce/store/sqlstore"
	"github.com/hookonce/hookonce/store/storetest"
)

func TestNoDoneFromARowThatTheStandbyLacks(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, postgresKinds, func(t *testing.T, b backend) {
		t.Parallel()
		admin := b.migrated(t)
		execute(t, admin, `CREATE ROLE app LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO app`)
		standby := synchronousStandby(t, b, admin)

		b.source = strings.Replace(b.source, "test@", "app@", 1)
		c := b.open(t)
		rc := newReceiver(t, hasty{}, c.Store)
		assert.Equal(t, 503, receive(t, rc, payout(), effectInTx(c, func(context.Context) error { standby.Crash(); return nil })).Status)
		execute(t, admin, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
		require.Eventually(t, func() bool { return count(t, admin, "effects") == 1 }, time.Minute, 10*time.Millisecond, "the primary has the rows")
		handlers := []hookonce.Handler{effectInTx(c, nil), new(counter)}
		atOnce(len(handlers), func(i int) { assert.Equal(t, 503, receive(t, rc, payout(), handlers[i]).Status, i) })

		require.NoError(t, standby.Start())
		require.Eventually(t, func() bool { return receive(t, rc, payout(), handlers[1]).Outcome == hookonce.OutcomeDuplicate }, time.Minute, 10*time.Millisecond)
		assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, payout(), handlers[0]).Outcome)
		assert.Equal(t, 1, count(t, failOver(t, b, standby), "effects"))
	})
}

func TestTheInboxTrustsNoCommitThatTheStandbyLacks(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, postgresKinds, func(t *testing.T, b backend) {
		t.Parallel()
		c, entries := b.migrated(t), servers.Table(b.kind, "entries")
		standby := synchronousStandby(t, b, c)
		crash := sync.OnceFunc(standby.Crash)
		var results, successes atomic.Int64
		in := newInbox(t, c, inbox.Config{
			Timeout: time.Second, Handler: effectInTx(c, func(context.Context) error { crash(); return nil }),
			OnResult: func(_ context.Context, res hookonce.Result) {
				if res.Outcome == hookonce.OutcomeHandled || res.Outcome == hookonce.OutcomeDuplicate {
					successes.Add(1)
				}
				results.Add(1)
			},
		})
		rc := newReceiver(t, hasty{}, c.Store)
		// With one subject, the second event could wait for the first one's line, and never be written.
		send := func(id string) int { return receive(t, rc, numbered(lumeoProvider, 0).WithID(id), in.Inbox).Status }
		require.Equal(t, 204, send("before"))
		in.run()
		require.Eventually(t, func() bool { return results.Load() > 0 }, time.Minute, 10*time.Millisecond)

		assert.Equal(t, 503, send("during"))
		require.Eventually(t, func() bool {
			execute(t, c, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
			return count(t, c, entries) == 2 && count(t, c, "effects") > 0
		}, time.Minute, 10*time.Millisecond, "the primary has the rows")
		assert.Equal(t, 503, send("during"))
		assert.Zero(t, successes.Load())

		require.NoError(t, standby.Start())
		require.Eventually(t, func() bool { return send("during") == 204 }, time.Minute, 10*time.Millisecond)
		in.await("before", inbox.Handled)
		in.await("during", inbox.Handled)
		promoted := failOver(t, b, standby)
		assert.Equal(t, 2, count(t, promoted, entries+` WHERE state = 'handled'`))
		assert.Equal(t, 2, count(t, promoted, "effects"))
	})
}

func synchronousStandby(t *testing.T, b backend, admin *servers.Connection) *servers.Server {
	standby := started(t)(servers.Standby(b.server))
	execute(t, admin, `ALTER SYSTEM SET synchronous_standby_names = '*'`)
	execute(t, admin, `SELECT pg_reload_conf()`)
	require.Eventually(t, func() bool { return count(t, admin, "pg_stat_replication WHERE sync_state = 'sync'") == 1 }, time.Minute, 10*time.Millisecond)
	return standby
}

func failOver(t *testing.T, b backend, standby *servers.Server) *servers.Connection {
	b.server.Crash()
	promoted := backend{kind: "postgres", source: servers.PostgresURL(standby.Addr, "postgres")}.open(t)
	execute(t, promoted, `SELECT pg_promote()`)
	return promoted
}

// hasty is Lumeo with less time for an answer, to keep a test short.
type hasty struct{ hookonce.Lumeo }

func (s hasty) Rules() (hookonce.Rules, error) {
	rules, err := s.Lumeo.Rules()
	rules.AnswerWithin = 2 * time.Second
	return rules, err
}

func TestAFailedSweepReachesTheReceiversLog(t *testing.T) {
	b := newBackend(t, "postgres")
	execute(t, b.migrated(t), `CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO app`)
	b.source = strings.Replace(b.source, "test@", "app@", 1)
	for _, inTx := range []bool{false, true} {
		c := b.open(t)
		var log strings.Builder
		settings := config(hookonce.Lumeo{}, c.Store)
		settings.Logger = slog.New(slog.NewTextHandler(&log, nil))
		rc, err := hookonce.NewReceiver(settings)
		require.NoError(t, err)
		var handler hookonce.Handler = new(counter)
		if inTx {
			handler = c.SQL.InTx(handler)
		}
		require.NoError(t, receive(t, rc, payout().Twin(), handler).Err)
		assert.Regexp(t, "level=ERROR.*expired records.*permission denied", log.String())
	}
}

func TestAHandlersSearchPath(t *testing.T) {
	c := newBackend(t, "postgres").migrated(t)
	rc := newReceiver(t, hookonce.Lumeo{}, c.Store)
	const change = `SET LOCAL search_path = tenant`
	res := receive(t, rc, payout(), work(func(ctx context.Context, _ io.Reader) error {
		tx, err := c.DB.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer func() { _ = tx.Rollback() }()
		_, err = tx.Exec(change)
		require.NoError(t, err)
		return c.SQL.CompleteTx(ctx, tx)
	}))
	require.ErrorContains(t, res.Err, "search_path")
	assert.NotContains(t, res.Err.Error(), "Migrate")
	require.NoError(t, receive(t, rc, payout(), effectInTx(c, func(ctx context.Context) error { return c.ExecInTx(ctx, change) })).Err)
}

func TestMigrateRefusesLibPQ(t *testing.T) {
	db, err := sql.Open("postgres", newBackend(t, "postgres").source)
	require.NoError(t, err)
	defer db.Close()
	require.ErrorContains(t, sqlstore.Postgres(db).Migrate(t.Context()), `sql.Open("pgx", url)`)
}

func TestMattnsDefaultsAreCorrectedForOurWritesAlone(t *testing.T) {
	c := newBackend(t, "mattn").pooled(t, 1)
	settings := func(scan func(query string) *sql.Row) (synchronous, busyTimeout int) {
		require.NoError(t, scan(`PRAGMA synchronous`).Scan(&synchronous))
		require.NoError(t, scan(`PRAGMA busy_timeout`).Scan(&busyTimeout))
		return synchronous, busyTimeout
	}
	const normal, full = 1, 2
	require.NoError(t, receive(t, newReceiver(t, hookonce.Luma{}, c.Store), guest(), effectInTx(c, func(ctx context.Context) error {
		synchronous, _ := settings(func(query string) *sql.Row { return c.SQL.Tx(ctx).QueryRow(query) })
		assert.Equal(t, full, synchronous)
		return nil
	})).Err)
	require.NoError(t, storetest.Check(t.Context(), c.Store))
	synchronous, busyTimeout := settings(func(query string) *sql.Row { return c.DB.QueryRow(query) })
	assert.Equal(t, []int{normal, 5000}, []int{synchronous, busyTimeout})
}

func TestRedisWithTheDocumentedACL(t *testing.T) {
	s := started(t)(servers.Redis(strings.Fields("--user app on nopass ~hookonce:* +eval +get +set +del +pttl")...))
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Username: "app", Password: "any"})
	defer client.Close()
	require.NoError(t, storetest.Check(t.Context(), redisstore.New(client.Eval)))
}
