package sqldb

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
)

var errBadRow = errors.New("bad row")

// A fakeDB is a queue whose writes only take time. The key "bad" fails its write, and "stuck" holds it up for an hour.
type fakeDB struct {
	queue
	ordinary, urgent  kind
	perCommit, perRow time.Duration

	log    sync.Mutex
	writes []string // the keys of each, in the order in which they began
}

// newFakeDB has one lane, a commit of a second, and has learned that batches are cheap.
func newFakeDB() *fakeDB {
	db := &fakeDB{queue: queue{lanes: func() int { return 1 }, maxBatch: 32}, perCommit: time.Second}
	db.ordinary, db.urgent = kind{write: db.commit, size: 32, perCall: 1}, kind{write: db.commit, size: 32, perCall: 1, urgent: true}
	return db
}

func (db *fakeDB) commit(ctx context.Context, calls []*call) error {
	var keys []string
	for _, c := range calls {
		keys = append(keys, c.event.Key)
	}
	db.log.Lock()
	db.writes = append(db.writes, strings.Join(keys, " "))
	db.log.Unlock()
	takes := db.perCommit + time.Duration(len(calls))*db.perRow
	if slices.Contains(keys, "stuck") {
		takes = time.Hour
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
		return ctx.Err()
	}
	if slices.Contains(keys, "bad") {
		return errBadRow
	}
	return nil
}

// send returns when the call is running or waiting. Its result waits for the call's end.
func (db *fakeDB) send(ctx context.Context, k *kind, key string) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- db.do(&call{ctx: ctx, kind: k, event: hookonce.Record{Key: key}}) }()
	synctest.Wait()
	return func() error { return <-done }
}

func (db *fakeDB) sendAll(ctx context.Context, keys ...string) (result func() error) {
	var results []func() error
	for _, key := range keys {
		results = append(results, db.send(ctx, &db.ordinary, key))
	}
	return func() (err error) {
		for _, result := range results {
			err = errors.Join(err, result())
		}
		return err
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func withFakeDB(t *testing.T, test func(*testing.T, *fakeDB)) {
	synctest.Test(t, func(t *testing.T) {
		db := newFakeDB()
		test(t, db)
		synctest.Wait()
		assert.Zero(t, db.running, "lanes in use")
		assert.Empty(t, db.waiting)
	})
}

func TestCallsShareTheNextWriteUnlessTheyShareARow(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		require.NoError(t, db.sendAll(t.Context(), "a", "b", "c", "b", "d")())
		assert.Equal(t, []string{"a", "b c d", "b"}, db.writes)
	})
}

func TestUrgentCallsGoFirst(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		others := db.sendAll(t.Context(), "a", "b")
		require.NoError(t, errors.Join(db.send(t.Context(), &db.urgent, "urgent")(), others()))
		assert.Equal(t, []string{"a", "urgent", "b"}, db.writes)
	})
}

func TestACallerThatLeavesWhileItWaitsIsNotWritten(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		others := db.sendAll(t.Context(), "a", "b")
		require.ErrorIs(t, db.sendAll(within(t, time.Millisecond), "leaves")(), hookonce.ErrNotClaimed)
		require.NoError(t, others())
		assert.Equal(t, []string{"a", "b"}, db.writes)
	})
}

func TestABatchGoesOnUntilItsLastCallerLeaves(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		began := time.Now()
		first, leaves, stays := db.sendAll(t.Context(), "a"), db.sendAll(within(t, 1500*time.Millisecond), "b"), db.sendAll(t.Context(), "c")
		err := leaves()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, hookonce.ErrNotClaimed, "its row may yet be committed")
		assert.Equal(t, 1500*time.Millisecond, time.Since(began))
		require.NoError(t, errors.Join(first(), stays()))
		assert.Equal(t, []string{"a", "b c"}, db.writes)
	})
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		began := time.Now()
		require.ErrorIs(t, db.sendAll(ctx, "d", "stuck", "e")(), context.Canceled)
		assert.Equal(t, 2*time.Second, time.Since(began))
		assert.Equal(t, []string{"d", "stuck e"}, db.writes)
	})
}

func TestAFailedBatchIsTriedAgainOneByOne(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		good, bad := db.sendAll(t.Context(), "a", "b", "c"), db.sendAll(t.Context(), "bad")
		require.NoError(t, good())
		require.ErrorIs(t, bad(), errBadRow)
		assert.Equal(t, []string{"a", "b c bad", "b", "c", "bad"}, db.writes)
	})
}

func TestACallWithLittleTimeLeftIsShedUnlessItIsUrgent(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		soon := within(t, 1100*time.Millisecond)
		others, late := db.sendAll(t.Context(), "a", "b"), db.sendAll(soon, "late")
		require.ErrorIs(t, late(), hookonce.ErrNotClaimed)
		require.NoError(t, errors.Join(soon.Err(), others()))

		first := db.sendAll(t.Context(), "c")
		require.ErrorIs(t, db.send(within(t, 1100*time.Millisecond), &db.urgent, "urgent")(), context.DeadlineExceeded)
		require.NoError(t, first())
		assert.Equal(t, []string{"a", "b", "c", "urgent"}, db.writes)
	})
}

func TestAStalledWriteStopsHoldingUpTheOthers(t *testing.T) {
	withFakeDB(t, func(t *testing.T, db *fakeDB) {
		db.stall = 5 * time.Second
		began, stuck := time.Now(), db.sendAll(t.Context(), "stuck")
		require.NoError(t, db.sendAll(t.Context(), "a")())
		assert.Equal(t, db.stall+db.perCommit, time.Since(began))
		require.NoError(t, stuck())
	})
}

func TestTheSizeOfABatchIsLearned(t *testing.T) {
	for name, c := range map[string]struct {
		perCommit, perRow time.Duration
		largest           int
	}{
		"commits are slow": {50 * time.Millisecond, 0, 32},
		"rows are slow":    {0, batchTime / 5, 6},
	} {
		t.Run(name, func(t *testing.T) {
			withFakeDB(t, func(t *testing.T, db *fakeDB) {
				db.ordinary, db.perCommit, db.perRow = kind{write: db.commit}, c.perCommit, c.perRow
				var keys []string
				for i := range 200 {
					keys = append(keys, strconv.Itoa(i))
				}
				require.NoError(t, db.sendAll(t.Context(), keys...)())
				largest := 0
				for _, write := range db.writes {
					largest = max(largest, len(strings.Fields(write)))
				}
				assert.InDelta(t, c.largest, largest, 1)
			})
		})
	}
}
