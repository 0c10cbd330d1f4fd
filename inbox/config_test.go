package inbox

import (
	"context"
	"database/sql"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/store/sqlstore"
)

// unconnected never connects, since New does not.
func unconnected(t *testing.T, poolSize int) *sql.DB {
	db, err := sql.Open("pgx", "")
	require.NoError(t, err)
	db.SetMaxOpenConns(poolSize)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

var nothing = hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error { return nil })

func TestWorkersLeaveRoomForIntake(t *testing.T) {
	for _, c := range []struct {
		newStore          func(*sql.DB) *sqlstore.Store
		inTx              bool
		pool, asked, want int
	}{
		{sqlstore.Postgres, true, 0, 0, 10}, {sqlstore.Postgres, true, 6, 0, 3}, {sqlstore.Postgres, true, 20, 50, 10},
		{sqlstore.Postgres, false, 6, 0, 3}, {sqlstore.Postgres, false, 6, 50, 50}, {sqlstore.Postgres, false, 1, 0, 1},
		{sqlstore.SQLite, true, 0, 50, 1}, {sqlstore.SQLite, false, 1, 0, 10},
	} {
		store, config := c.newStore(unconnected(t, c.pool)), Config{Handler: nothing, Workers: c.asked}
		if c.inTx {
			config.Handler = store.InTx(nothing)
		}
		in, err := New(store, config)
		require.NoError(t, err)
		assert.Equal(t, c.want, in.config.Workers, "%+v", c)
	}
}

func TestBadConfig(t *testing.T) {
	store := sqlstore.Postgres(unconnected(t, 1))
	for cause, c := range map[string]Config{
		"must not be negative":     {Workers: -1},
		"Timeout is only 30ns":     {Timeout: 30},
		"Keep is only 30ns":        {Keep: 30},
		"up to 24 hours":           {Timeout: hookonce.Forever},
		"letters, digits":          {Schema: `a"; DROP TABLE t`},
		"at least two connections": {Handler: store.InTx(nothing)},
	} {
		_, err := New(store, c)
		require.ErrorContains(t, err, cause)
	}
	in, err := New(store, Config{Schema: " Hooks ", Keep: hookonce.Forever})
	require.NoError(t, err)
	require.ErrorContains(t, in.Run(t.Context()), "needs a Config.Handler")
}

func TestDefaultBackoff(t *testing.T) {
	var total time.Duration
	for attempt := 1; attempt < 25; attempt++ {
		total += defaultBackoff(attempt)
	}
	assert.InDelta(t, 12, total.Hours(), 1.5)
	assert.InDelta(t, 0.9, defaultBackoff(1).Seconds(), 0.1)
	assert.InDelta(t, 0.9, defaultBackoff(attemptCeiling).Hours(), 0.1)
}
