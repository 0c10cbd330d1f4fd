package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hookonce/hookonce"
)

// Config sets up an [Inbox].
type Config struct {
	// Handler does the work for each entry. With store.InTx(events), its writes
	// happen exactly once. Any other handler can run again after a crash. Only
	// [Inbox.Run] needs it.
	Handler hookonce.Handler
	// MaxAttempts is how often an entry is tried before it is [Failed]. The default is 25.
	MaxAttempts int
	// Backoff returns the wait after the given attempt, which counts from 1. By default
	// it doubles from a second up to an hour, with jitter, so 25 attempts take about 12 hours.
	Backoff func(attempt int) time.Duration
	// Timeout is how long one attempt may run. The default is one minute. Under InTx
	// on SQLite it is 2 seconds, because no webhook can be stored while the handler runs.
	Timeout time.Duration
	// Workers is how many entries one process works on at a time. The default is 10,
	// or half of a PostgreSQL pool if that is less. Under InTx it is never more than
	// half of the pool, and on SQLite it is 1, so that webhooks can always be stored.
	Workers int
	// Keep is how long [Handled] and [Unhandled] entries are kept. The default is
	// 30 days, and it may be [hookonce.Forever]. [Failed] entries are always kept.
	// An event is not run again within this time, or within 30 days if that is longer.
	Keep time.Duration

	// Schema is the PostgreSQL schema that holds the inbox's tables and nothing else of
	// River's. The default is "hookonce_inbox". SQLite ignores it.
	Schema string
	// Adopt lets the inbox take over River tables that it did not create. It is for tables
	// that hold only jobs of kind "webhook", whose arguments are {"delivery": …}.
	Adopt bool

	// Logger gets one line for each attempt. The default is [slog.Default].
	Logger *slog.Logger
	// OnResult, if set, is called once for each attempt. The result's Receiver is "inbox".
	OnResult func(context.Context, hookonce.Result)
}

const (
	defaultKeep = 30 * 24 * time.Hour
	// attemptCeiling is River's own limit, which is never reached: the inbox counts for itself.
	attemptCeiling = 32767
	// spareAttempts is how often an entry whose worker died is taken up again beyond MaxAttempts.
	spareAttempts = 2
)

// recorders returns those that stand in h, as InTx may.
func recorders(h hookonce.Handler) (found []hookonce.Recorder) {
	switch h := h.(type) {
	case hookonce.Recorder:
		found = append(found, h)
	case hookonce.ByReceiver:
		for _, inner := range h {
			found = append(found, recorders(inner)...)
		}
	}
	return found
}

func (c *Config) inTx() bool { return len(recorders(c.Handler)) > 0 }

func checkStores(store hookonce.Store, h hookonce.Handler) error {
	for _, recorder := range recorders(h) {
		if recorder.Store() != store {
			return errors.New("the Handler is the InTx of another store, so every entry would fail: give both the same store")
		}
	}
	return nil
}

// prepare fills in the defaults, and checks the result.
func (c *Config) prepare(db *database) error {
	switch {
	case c.MaxAttempts < 0 || c.Timeout < 0 || c.Workers < 0 || c.Keep < 0:
		return errors.New("MaxAttempts, Timeout, Workers and Keep must not be negative")
	case c.MaxAttempts > 10_000 || c.Workers > 10_000 || c.Timeout > 24*time.Hour:
		return errors.New("MaxAttempts and Workers may be up to 10,000, and Timeout up to 24 hours")
	case c.Keep > 0 && c.Keep < time.Millisecond:
		return fmt.Errorf("the Keep is only %v: multiply by a unit, such as time.Hour", c.Keep)
	}
	if c.Backoff == nil {
		c.Backoff = defaultBackoff
	}
	c.MaxAttempts, c.Keep = cmp.Or(c.MaxAttempts, 25), cmp.Or(c.Keep, defaultKeep)

	switch halfOfPool := db.poolSize / 2; {
	case db.sqlite && c.inTx():
		c.Workers, c.Timeout = 1, cmp.Or(c.Timeout, 2*time.Second)
	case db.sqlite || db.poolSize == 0:
	case c.inTx() && halfOfPool == 0:
		return errors.New("under InTx the pool needs at least two connections, or no webhook could be stored while a handler runs")
	case c.inTx():
		c.Workers = min(cmp.Or(c.Workers, 10), halfOfPool)
	default:
		c.Workers = cmp.Or(c.Workers, min(10, max(halfOfPool, 1)))
	}
	c.Workers, c.Timeout = cmp.Or(c.Workers, 10), cmp.Or(c.Timeout, time.Minute)
	return nil
}

func defaultBackoff(attempt int) time.Duration {
	wait := min(time.Second<<min(max(attempt-1, 0), 12), time.Hour)
	return wait - rand.N(wait/5)
}
