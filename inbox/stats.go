package inbox

import (
	"context"
	"time"

	"github.com/hookonce/hookonce/internal/sqldb"
)

// Stats is a summary of an inbox, for a dashboard or an alert.
type Stats struct {
	// Counts has every state, also those with no entry.
	Counts map[State]int
	// OldestWaiting is when the oldest [Queued] or [Retrying] entry came. It is zero if none waits.
	OldestWaiting time.Time
	// Paused has the names given to [Inbox.Pause], in order. An empty name stands for all receivers.
	Paused []string
}

// Stats counts the entries, so its time grows with their number.
func (in *Inbox) Stats(ctx context.Context) (Stats, error) {
	type count struct {
		state  State
		n      int
		oldest int64
	}
	counts, err := read(ctx, in.db, `
		SELECT state, n, (SELECT received_at FROM {entries} WHERE id = oldest)
		FROM (SELECT state, count(*) AS n, min(id) AS oldest FROM {entries} GROUP BY state) counts`, nil,
		func(row sqldb.Row, c *count) error { return row.Scan(&c.state, &c.n, &c.oldest) })
	if err != nil {
		return Stats{}, explain("stats", err)
	}
	stats := Stats{Counts: map[State]int{}}
	for _, state := range States() {
		stats.Counts[state] = 0
	}
	for _, c := range counts {
		stats.Counts[c.state] = c.n
		if (c.state == Queued || c.state == Retrying) && (stats.OldestWaiting.IsZero() || timeOf(c.oldest).Before(stats.OldestWaiting)) {
			stats.OldestWaiting = timeOf(c.oldest)
		}
	}
	stats.Paused, err = read(ctx, in.db, `SELECT receiver FROM {pauses} ORDER BY receiver`, nil, scanOne[string])
	return stats, explain("stats", err)
}
