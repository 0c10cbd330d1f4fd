package integration

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/store/sqlstore"
)

var errDown = errors.New("down")

func TestInTxCommitsOnceOnAPoolOfOne(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.pooled(t, 1)
		for i, p := range providers {
			rc, event := newReceiver(t, p.scheme, c.Store), numbered(p, i)
			for want, then := range map[hookonce.Outcome]func(context.Context) error{
				hookonce.OutcomeFailed:    func(context.Context) error { return hookonce.ErrDuplicate },
				hookonce.OutcomePanicked:  func(context.Context) error { panic("boom") },
				hookonce.OutcomeNoHandler: func(context.Context) error { return hookonce.ErrNoHandler },
			} {
				res := receive(t, rc, event, effectInTx(c, then))
				assert.Equal(t, want, res.Outcome, res.Err)
				assert.Equal(t, i, count(t, c, "effects"))
				assert.Equal(t, i, count(t, c, "hookonce_records WHERE owner IS NULL"))
			}
			assert.Equal(t, hookonce.OutcomeHandled, receive(t, rc, event, effectInTx(c, nil)).Outcome)
			var runs counter
			assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, event, c.Records.InTx(&runs)).Outcome)
			assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, event, &runs).Outcome)
			assert.Zero(t, runs.Load())
			assert.Equal(t, i+1, count(t, c, "effects"))
		}
	})
}

func TestAFailedCommitUnderInTxIsNo2xx(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		rc := newReceiver(t, hookonce.Lumeo{}, c.Store)
		spoil := map[bool]string{true: `INSERT OR ROLLBACK INTO hookonce_migrations VALUES (1)`, false: `SELECT 1 / 0`}[b.kind == "sqlite"]
		res := receive(t, rc, payout(), effectInTx(c, func(ctx context.Context) error {
			assert.Error(t, c.ExecInTx(ctx, spoil)) // an error that the handler swallows
			return nil
		}))
		assert.Equal(t, 503, res.Status)
		require.ErrorContains(t, res.Err, "commit")
		assert.Equal(t, hookonce.OutcomeHandled, receive(t, rc, payout(), effectInTx(c, nil)).Outcome)
		assert.Equal(t, 1, count(t, c, "effects"))
	})
}

func TestACopyNeverWaitsForInTxOnPostgres(t *testing.T) {
	eachBackend(t, postgresKinds, func(t *testing.T, b backend) {
		c, other := b.migrated(t), b.open(t)
		for i, p := range providers {
			rc, event := newReceiver(t, p.scheme, other.Store), numbered(p, i).At(time.Now())
			requireCopiesRefused := func(context.Context) error {
				for _, e := range []hooktest.Event{event, event.At(time.Now().Add(time.Minute))} {
					assert.Equal(t, hookonce.OutcomeInProgress, receive(t, rc, e, effectInTx(other, nil)).Outcome)
					assert.Equal(t, hookonce.OutcomeInProgress, receive(t, rc, e, new(counter)).Outcome)
				}
				return nil
			}
			assert.Equal(t, 204, receive(t, newReceiver(t, p.scheme, c.Store), event, effectInTx(c, requireCopiesRefused)).Status)
		}
		assert.Equal(t, len(providers), count(t, c, "effects"))
	})
}

func TestInTxRespectsAClaim(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		rc := newReceiver(t, hookonce.Lumeo{}, c.Store)
		receive(t, rc, payout(), work(func(context.Context, io.Reader) error {
			assert.Equal(t, hookonce.OutcomeInProgress, receive(t, rc, payout(), effectInTx(c, nil)).Outcome)
			return nil
		}))
		assert.Zero(t, count(t, c, "effects"))
	})
}

func TestInTxStopsEveryLumaReplay(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.pooled(t, 1)
		rc, now := newReceiver(t, hookonce.Luma{}, c.Store), time.Now()
		for i, then := range []func(context.Context) error{
			func(context.Context) error { return errDown },
			func(context.Context) error { panic("boom") },
			nil, // a success
			nil, // a duplicate, signed anew
		} {
			event := guest().At(now.Add(time.Duration(i) * time.Second))
			receive(t, rc, event, effectInTx(c, func(ctx context.Context) error {
				assert.Equal(t, 409, receive(t, rc, event.WithID("during"), effectInTx(c, nil)).Status)
				if then == nil {
					return nil
				}
				return then(ctx)
			}))
			assert.Equal(t, 409, receive(t, rc, event.WithID("after"), effectInTx(c, nil)).Status, i)
		}
		assert.Equal(t, 1, count(t, c, "effects"))
	})
}

// audited embeds a handler and adds work after it.
type audited struct {
	hookonce.Handler
	calls *int
}

func (a audited) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	*a.calls++
	return a.Handler.HandleDelivery(ctx, d)
}

func TestInTxInTheWrongPlaceFailsAndSaysWhy(t *testing.T) {
	b := newBackend(t, "sqlite")
	c, other := b.migrated(t), b.open(t)
	rc := newReceiver(t, hookonce.Lumeo{}, c.Store)
	var runs counter
	calls := 0
	for i, wrong := range []struct {
		cause   string
		handler hookonce.Handler
	}{
		{"outermost", audited{c.SQL.InTx(&runs), &calls}},
		{"outermost", c.SQL.InTx(c.SQL.InTx(&runs))},
		{"the same store", other.SQL.InTx(&runs)},
		{"under this store's InTx", effect(c, nil)},
		{"under this store's InTx", c.SQL.InTx(effect(other, nil))},
		{"no claim under InTx", c.SQL.InTx(work(func(ctx context.Context, _ io.Reader) error { return c.SQL.CompleteTx(ctx, c.SQL.Tx(ctx)) }))},
	} {
		res := receive(t, rc, payout(), wrong.handler)
		assert.Equal(t, 500, res.Status, i)
		require.ErrorContains(t, res.Err, wrong.cause)
	}
	require.ErrorContains(t, c.SQL.InTx(&runs).HandleDelivery(t.Context(), payout().Delivery()), "needs a receiver or a worker")
	assert.Equal(t, 1, calls)
	assert.Zero(t, int(runs.Load())+count(t, c, "hookonce_records"))
}

// countedStore embeds a store and overrides one method.
type countedStore struct {
	*sqlstore.Store
	claims int
}

func (s *countedStore) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	s.claims++
	return s.Store.Claim(ctx, key, owner, ttl)
}

func TestAStoreThatEmbedsOursIsNotBypassed(t *testing.T) {
	store := &countedStore{Store: newBackend(t, "sqlite").migrated(t).SQL}
	assert.Equal(t, 204, receive(t, newReceiver(t, hookonce.Luma{}, store), guest(), new(counter)).Status)
	assert.Equal(t, 2, store.claims)
}

func TestInTxUnderAWorkerAndForTests(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		worker, err := hookonce.NewWorker(hookonce.WorkerConfig{Name: "jobs", Store: c.Store})
		require.NoError(t, err)
		settings := config(hookonce.Lumeus{Network: "testnet"}, c.Store)
		settings.HandleTests = true
		rc, err := hookonce.NewReceiver(settings)
		require.NoError(t, err)
		for _, want := range []hookonce.Outcome{hookonce.OutcomeHandled, hookonce.OutcomeDuplicate} {
			outcome, err := worker.Process(t.Context(), payout().Delivery(), effectInTx(c, nil))
			require.NoError(t, err)
			assert.Equal(t, want, outcome)
			assert.Equal(t, hookonce.OutcomeTest, receive(t, rc, sample(settings.Scheme, "webhook.test"), effectInTx(c, nil)).Outcome)
		}
		assert.Equal(t, 3, count(t, c, "effects"))
		assert.Equal(t, 1, count(t, c, "hookonce_records"))
	})
}

func TestAStuckHandlerGivesUpSQLitesLock(t *testing.T) {
	c := newBackend(t, "sqlite").migrated(t)
	settings := config(hookonce.Lumeo{}, c.Store)
	settings.Timeout = 10 * time.Millisecond
	rc, err := hookonce.NewReceiver(settings)
	require.NoError(t, err)
	assert.Equal(t, 503, receive(t, rc, payout(), effectInTx(c, func(context.Context) error {
		assert.Equal(t, 204, receive(t, rc, payout().Twin(), new(counter)).Status)
		return nil
	})).Status)
	assert.Zero(t, count(t, c, "effects"))
}

func TestInTxAtStricterIsolation(t *testing.T) {
	b := newBackend(t, "postgres")
	execute(t, b.migrated(t), `ALTER DATABASE postgres SET default_transaction_isolation = serializable`)
	c := b.open(t)
	rc := newReceiver(t, hookonce.Luma{}, c.Store)
	atOnce(40, func(i int) { assert.NoError(t, receive(t, rc, numbered(lumaProvider, i), effectInTx(c, nil)).Err) })
	assert.Equal(t, 40, count(t, c, "effects"))
}

func TestCompleteTxOnAPgxStore(t *testing.T) {
	c := newBackend(t, "pgx").migrated(t)
	rc := newReceiver(t, hookonce.Lumeo{}, c.Store)
	for _, want := range []hookonce.Outcome{hookonce.OutcomeHandled, hookonce.OutcomeDuplicate} {
		assert.Equal(t, want, receive(t, rc, payout(), work(func(ctx context.Context, _ io.Reader) error {
			return pgx.BeginFunc(ctx, c.Pool, func(tx pgx.Tx) error { return c.Pgx.CompleteTx(ctx, tx) })
		})).Outcome)
	}
}

func TestBesideAReplicaOfTheFirstRelease(t *testing.T) {
	dir := filepath.Join(checkout(t, firstRelease), "internal", "integration")
	program := filepath.Join(t.TempDir(), "released")
	command(t, dir, []string{"GOWORK=off"}, "go", "test", "-c", "-o", program)
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c, theirs := b.migrated(t), b
		if b.kind == "pgx" {
			theirs.kind = "postgres"
		}
		released := startProgram(t, program, theirs, "tx", "")
		for _, p := range providers {
			ours := newReceiver(t, p.scheme, c.Store).Handle(effectInTx(c, nil))
			atOnce(60, func(i int) {
				event := numbered(p, i/2)
				assert.Eventually(t, func() bool {
					if i%2 == 0 {
						return serve(ours, event).Code == 204
					}
					response, err := http.DefaultClient.Do(event.Request(released.url + p.name))
					return err == nil && response.Body.Close() == nil && response.StatusCode == 204
				}, time.Minute, 5*time.Millisecond)
			})
		}
		assert.Equal(t, 30*len(providers), count(t, c, "effects"))
	})
}
