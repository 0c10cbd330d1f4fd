package integration

import (
	"bytes"
	"context"
	"database/sql/driver"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

// slowRows makes each write of a record take about the given time.
func slowRows(t *testing.T, b backend, c *servers.Connection, each time.Duration) {
	if b.kind == "sqlite" {
		for _, change := range []string{"INSERT", "UPDATE"} {
			execute(t, c, fmt.Sprintf(`CREATE TRIGGER slow_%[1]s AFTER %[1]s ON hookonce_records BEGIN SELECT sleep(%d); END`, change, each))
		}
		return
	}
	execute(t, c, fmt.Sprintf(`
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(%f); RETURN NULL; END';
		CREATE TRIGGER slow AFTER INSERT OR UPDATE ON hookonce_records FOR EACH ROW EXECUTE FUNCTION slow()`, each.Seconds()))
}

func init() {
	sqlite.MustRegisterScalarFunction("sleep", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		time.Sleep(time.Duration(args[0].(int64)))
		return nil, nil
	})
}

func TestCallsThatArriveTogetherShareACommit(t *testing.T) {
	eachBackend(t, postgresKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		slowRows(t, b, c, time.Millisecond)
		rc := newReceiver(t, hookonce.Luma{}, c.Store)
		for range 2 { // the first burst opens the connections, and teaches the store what a batch costs
			execute(t, c, "DELETE FROM hookonce_records")
			atOnce(200, func(i int) { assert.NoError(t, receive(t, rc, numbered(lumaProvider, i), new(counter)).Err) })
		}
		assert.Equal(t, 200, count(t, c, "hookonce_records WHERE owner IS NULL"))
		// Alone, each event would leave two rows from two commits.
		assert.Less(t, count(t, c, "(SELECT DISTINCT xmin::text FROM hookonce_records) commits"), 100)
		assert.Zero(t, count(t, c, "(SELECT FROM hookonce_records GROUP BY xmin::text HAVING count(*) > 64) large"))
	})
}

func TestOneCallerFailsNoOther(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		slowRows(t, b, c, time.Millisecond)
		if b.kind == "sqlite" { // PostgreSQL refuses NUL by itself
			execute(t, c, `CREATE TRIGGER bad BEFORE INSERT ON hookonce_records WHEN new.key LIKE 'bad%' BEGIN SELECT RAISE(ABORT, 'invalid'); END`)
		}
		atOnce(90, func(i int) {
			ctx, key := t.Context(), strconv.Itoa(i)
			switch i % 9 {
			case 0:
				_, err := c.Store.Claim(ctx, "bad\x00"+key, "owner", time.Minute)
				assert.ErrorContains(t, err, "invalid")
			case 1, 2:
				ctx, cancel := context.WithTimeout(ctx, time.Duration(i)*time.Millisecond)
				defer cancel()
				if _, err := c.Store.Claim(ctx, key, "owner", time.Minute); err != nil {
					assert.Regexp(t, "deadline|timeout|too busy", err)
				}
			default:
				state, err := c.Store.Claim(ctx, key, "owner", time.Minute)
				assert.NoError(t, err)
				assert.Equal(t, hookonce.Acquired, state)
				assert.NoError(t, c.Store.Complete(ctx, key, time.Minute))
			}
		})
		assert.Equal(t, 60, count(t, c, "hookonce_records WHERE owner IS NULL"))
		assert.Eventually(t, func() bool {
			stacks := make([]byte, 1<<20)
			return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("sqldb.(*queue)"))
		}, time.Second, time.Millisecond, "a goroutine stayed behind")
	})
}

func TestAnOpenTransactionHoldsUpNoOtherRecord(t *testing.T) {
	c := newBackend(t, "postgres").migrated(t)
	ctx, cancel := context.WithCancel(t.Context())
	var blocked sync.WaitGroup
	res := receive(t, newReceiver(t, hookonce.Lumeo{}, c.Store), payout().WithID("held"), effectInTx(c, func(context.Context) error {
		atOnce(100, func(i int) {
			if i%50 == 0 {
				blocked.Go(func() { _ = c.Store.Complete(ctx, "test/lumeo/held", time.Minute) })
			}
			assert.NoError(t, c.Store.Complete(ctx, strconv.Itoa(i), time.Minute))
		})
		return nil
	}))
	cancel()
	blocked.Wait()
	require.NoError(t, res.Err)
}

func TestTwoReplicasBatchesDoNotDeadlock(t *testing.T) {
	b := newBackend(t, "postgres")
	replicas := []*servers.Connection{b.migrated(t), b.open(t)}
	slowRows(t, b, replicas[0], 100*time.Microsecond)
	var runs counter
	now := time.Now()
	for round := range 4 {
		atOnce(128, func(i int) {
			n := i / 2
			if i%2 == 1 {
				n = 63 - n
			}
			res := receive(t, newReceiver(t, hookonce.Luma{}, replicas[i%2].Store), numbered(lumaProvider, 64*round+n).At(now), &runs)
			if res.Err != nil {
				assert.ErrorIs(t, res.Err, hookonce.ErrInProgress)
			}
		})
	}
	assert.EqualValues(t, 256, runs.Load())
	assert.NotContains(t, b.server.Log(), "deadlock")
}

// The clock is synctest's, so a write takes exactly 15 ms on any machine.
func TestOverloadShedsAndDoesNotCollapse(t *testing.T) {
	const write = 15 * time.Millisecond
	for name, writes := range map[string]time.Duration{"claim and complete": 3, "InTx": 2} {
		for load, arrivals := range map[string]struct {
			events int
			gap    time.Duration
		}{"all at once": {200, 0}, "five times capacity": {1500, writes * write / 5}} {
			t.Run(name+", "+load, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := newBackend(t, "sqlite")
					c := b.migrated(t)
					slowRows(t, b, c, write)
					var handler hookonce.Handler = new(counter)
					if name == "InTx" {
						handler = c.SQL.InTx(handler)
					}
					rc, began := newReceiver(t, hookonce.Luma{}, c.Store), time.Now()
					var handled atomic.Int64
					atOnce(arrivals.events, func(i int) {
						time.Sleep(time.Duration(i) * arrivals.gap)
						res := receive(t, rc, numbered(lumaProvider, i), handler)
						assert.Less(t, res.Duration, 5*time.Second)
						if res.Status == 204 {
							assert.NoError(t, res.Err)
							handled.Add(1)
						}
					})
					capacity := max(time.Since(began), 3*time.Second) / (writes * write)
					assert.Greater(t, float64(handled.Load()), 0.85*float64(capacity))
					t.Logf("%d handled, of a capacity of %d", handled.Load(), capacity)
				})
			})
		}
	}
}

func TestAClaimThatCommitsAfterItsCallerLeftIsUndone(t *testing.T) {
	c := newBackend(t, "postgres").migrated(t)
	impatient, patient := newReceiver(t, hasty{}, c.Store), newReceiver(t, hookonce.Lumeo{}, c.Store)
	atOnce(64, func(i int) { receive(t, patient, numbered(lumeoProvider, 100+i), new(counter)) }) // the batch size is learned
	lock, err := c.DB.Begin()
	require.NoError(t, err)
	_, err = lock.Exec(`LOCK hookonce_records`)
	require.NoError(t, err)

	var left sync.WaitGroup
	left.Add(10)
	atOnce(21, func(i int) {
		switch {
		case i == 20:
			left.Wait()
			assert.NoError(t, lock.Rollback())
		case i%2 == 0:
			defer left.Done()
			assert.Equal(t, 503, receive(t, impatient, numbered(lumeoProvider, i), new(counter)).Status)
		default:
			assert.NoError(t, receive(t, patient, numbered(lumeoProvider, i), new(counter)).Err)
		}
	})
	// A lone claim is cancelled instead, and may rarely commit all the same.
	assert.LessOrEqual(t, count(t, c, "hookonce_records WHERE owner IS NOT NULL"), 1)
}
