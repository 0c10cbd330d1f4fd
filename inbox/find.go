package inbox

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/riverqueue/river"
)

// A Filter chooses entries. A field that is left empty matches all of them.
type Filter struct {
	State    State
	Receiver string // the receiver's name
	Tenant   string
	Type     string
	// Since and Until limit when the entry came. Since is included, and Until is not.
	Since, Until time.Time

	eventID string
}

// Find returns what the inbox holds of an event: one entry for each receiver and
// tenant that got it, the newest first. If none did, the result is empty.
func (in *Inbox) Find(ctx context.Context, eventID string) (entries []Entry, err error) {
	if eventID == "" {
		return nil, nil
	}
	for entry, err := range in.List(ctx, Filter{eventID: eventID}) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

const pageSize = 50

// List returns the entries that match f, the newest first. It reads them a page
// at a time and holds no connection in between, so the loop may change them:
//
//	for entry, err := range in.List(ctx, inbox.Filter{State: inbox.Failed}) {
//		if err != nil {
//			return err
//		}
//		if err := in.Retry(ctx, entry.Key); err != nil {
//			return err
//		}
//	}
func (in *Inbox) List(ctx context.Context, f Filter) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		params, err := in.db.where(f)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		params = params.OrderBy(river.JobListOrderByID, river.SortOrderDesc).First(pageSize)
		for before := int64(math.MaxInt64); ; {
			page, err := in.db.reader.JobList(ctx, params.Where(`id < @before`, river.NamedArgs{"before": before}))
			if err != nil {
				yield(Entry{}, explain("list", err))
				return
			}
			for _, row := range page.Jobs {
				if before = row.ID; !yield(entryOf(row)) {
					return
				}
			}
			if len(page.Jobs) < pageSize {
				return
			}
		}
	}
}

func (db *database) where(f Filter) (*river.JobListParams, error) {
	state := State(strings.ToLower(strings.TrimSpace(string(f.State))))
	if state != "" && !slices.Contains(States(), state) {
		return nil, fmt.Errorf("inbox: there is no state %q: the states are %v", f.State, States())
	}
	params := river.NewJobListParams().States() // River's filter on all states would keep our index from being used
	for _, equal := range []struct{ name, expression, value string }{
		{"state", stateOfJob, string(state)},
		{"event", db.field("id"), f.eventID},
		{"receiver", db.field("receiver"), strings.TrimSpace(f.Receiver)},
		{"tenant", db.field("tenant"), strings.TrimSpace(f.Tenant)},
		{"type", db.field("type"), strings.TrimSpace(f.Type)},
	} {
		if equal.value != "" {
			// PostgreSQL refuses such text, and no entry has it.
			value := strings.ToValidUTF8(strings.ReplaceAll(equal.value, "\x00", "\ufffd"), "\ufffd")
			params = params.Where(equal.expression+` = @`+equal.name, river.NamedArgs{equal.name: value})
		}
	}
	if !f.Since.IsZero() {
		params = params.Where(`created_at >= @since`, river.NamedArgs{"since": db.timeValue(f.Since)})
	}
	if !f.Until.IsZero() {
		params = params.Where(`created_at < @until`, river.NamedArgs{"until": db.timeValue(f.Until)})
	}
	return params, nil
}

// Stats is a summary of an inbox, for a dashboard or an alert.
type Stats struct {
	// Counts has every state, also those with no entry.
	Counts map[State]int
	// OldestWaiting is when the oldest [Queued] or [Retrying] entry came. It is zero if none waits.
	OldestWaiting time.Time
}

// Stats counts the entries, so its time grows with their number.
func (in *Inbox) Stats(ctx context.Context) (Stats, error) {
	stats := Stats{Counts: map[State]int{}}
	for _, state := range States() {
		var n int
		if err := in.db.queryRow(ctx, `SELECT count(*) FROM `+in.db.table("river_job")+` WHERE `+stateOfJob+` = $1`, string(state)).Scan(&n); err != nil {
			return Stats{}, explain("stats", err)
		}
		if stats.Counts[state] = n; state != Queued && state != Retrying {
			continue
		}
		params, _ := in.db.where(Filter{State: state}) // the state is a known one
		oldest, err := in.db.reader.JobList(ctx, params.First(1))
		if err != nil {
			return Stats{}, explain("stats", err)
		}
		if len(oldest.Jobs) > 0 && (stats.OldestWaiting.IsZero() || oldest.Jobs[0].CreatedAt.Before(stats.OldestWaiting)) {
			stats.OldestWaiting = oldest.Jobs[0].CreatedAt
		}
	}
	return stats, nil
}
