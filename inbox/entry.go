package inbox

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/hookonce/hookonce"
)

// State says where an entry is in its life.
type State string

// The states.
const (
	Queued    State = "queued"    // it waits for its first attempt
	Running   State = "running"   // its handler is running
	Retrying  State = "retrying"  // an attempt failed, and it waits for the next
	Handled   State = "handled"   // the handler succeeded
	Unhandled State = "unhandled" // its type had no handler
	Failed    State = "failed"    // it will not be tried again until you retry it
)

// States lists the states in the order of an entry's life.
func States() []State { return []State{Queued, Running, Retrying, Handled, Unhandled, Failed} }

// An Entry is one stored event.
type Entry struct {
	// Key names the entry for [Inbox.Retry], [Inbox.Rerun] and [Inbox.Delete].
	// It is the key of the receiver's record, such as "payouts/lumeo/evt_1".
	Key      string
	Delivery *hookonce.Delivery
	State    State
	// Attempts counts from the time when the entry came, or was last retried or rerun.
	Attempts int
	// LastError is the text of the last attempt that failed, if any did.
	LastError  string
	ReceivedAt time.Time
	// NextAttemptAt is zero unless the entry is [Queued] or [Retrying].
	NextAttemptAt time.Time

	id int64 // of the job
}

// stateOfJob is stateOf in SQL. An index holds it, so it must not change without a migration.
const stateOfJob = `(CASE WHEN state = 'running' THEN 'running' WHEN state IN ('cancelled', 'discarded') THEN 'failed'
	WHEN state = 'completed' THEN CASE WHEN metadata ->> 'unhandled' = 'yes' THEN 'unhandled' ELSE 'handled' END
	WHEN attempt = 0 THEN 'queued' ELSE 'retrying' END)`

func stateOf(row *rivertype.JobRow) State {
	switch {
	case row.State == rivertype.JobStateRunning:
		return Running
	case row.State == rivertype.JobStateCancelled || row.State == rivertype.JobStateDiscarded:
		return Failed
	case row.State == rivertype.JobStateCompleted:
		var metadata struct{ Unhandled string }
		if json.Unmarshal(row.Metadata, &metadata) == nil && metadata.Unhandled == "yes" {
			return Unhandled
		}
		return Handled
	case row.Attempt == 0:
		return Queued
	}
	return Retrying
}

func entryOf(row *rivertype.JobRow) (Entry, error) {
	args := job{Delivery: new(hookonce.Delivery)}
	if err := json.Unmarshal(row.EncodedArgs, &args); err != nil || args.Delivery == nil {
		return Entry{}, fmt.Errorf("inbox: job %d holds no delivery that this release can read: %w", row.ID, err)
	}
	e := Entry{Key: args.Delivery.Key(), Delivery: args.Delivery, State: stateOf(row), Attempts: row.Attempt, ReceivedAt: row.CreatedAt, id: row.ID}
	if n := len(row.Errors); n > 0 {
		e.LastError = strings.TrimPrefix(row.Errors[n-1].Error, "JobCancelError: ")
	}
	if e.State == Queued || e.State == Retrying {
		e.NextAttemptAt = row.ScheduledAt
	}
	return e, nil
}
