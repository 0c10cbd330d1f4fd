package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hookonce/hookonce/internal/key"
	"github.com/hookonce/hookonce/internal/seam"
)

// The errors of [Inbox.Retry], [Inbox.Rerun] and [Inbox.Delete]. Test for them with [errors.Is].
var (
	ErrNotFound   = errors.New("no entry has this key")
	ErrWrongState = errors.New("the entry is in the wrong state")
)

// Retry queues an entry to run now, with all of its attempts. It takes any entry
// that is not [Handled] or [Running], so it never repeats work that has succeeded.
func (in *Inbox) Retry(ctx context.Context, key string) error {
	return explain("retry", in.change(ctx, key, []State{Queued, Retrying, Unhandled, Failed}, in.db.requeue(), false))
}

// Rerun queues a [Handled] entry again, on purpose. Its handler's effect then happens a second time.
func (in *Inbox) Rerun(ctx context.Context, key string) error {
	return explain("rerun", in.change(ctx, key, []State{Handled}, in.db.requeue(), true))
}

// Delete removes an entry that is not [Running], and with it the personal data in
// its body. The event is then gone for good: if the provider sends it again, it is a duplicate.
func (in *Inbox) Delete(ctx context.Context, key string) error {
	return explain("delete", in.change(ctx, key, []State{Queued, Retrying, Handled, Unhandled, Failed}, `DELETE FROM `+in.db.table("river_job"), false))
}

// requeue is not River's JobRetry, which grants only one more attempt.
func (db *database) requeue() string {
	return fmt.Sprintf(`UPDATE %s SET state = 'available', queue = '%s', attempt = 0, max_attempts = %d, finalized_at = NULL, scheduled_at = %s, metadata = '{}'`,
		db.table("river_job"), queueName, attemptCeiling, db.now())
}

// change applies statement to the entry, if it is in one of the allowed states.
// forget also deletes the worker's record, which would make the next run a duplicate.
func (in *Inbox) change(ctx context.Context, entryKey string, allowed []State, statement string, forget bool) error {
	// There are several if an id came again after the receiver had forgotten it.
	entries, err := in.Find(ctx, key.EventID(entryKey))
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Key != entryKey })
	if len(entries) == 0 {
		return fmt.Errorf("%w: %.600q", ErrNotFound, entryKey)
	}
	var names []string
	for _, state := range allowed {
		names = append(names, string(state))
	}
	var changed int64
	err = in.db.Transact(ctx, func(tx seam.Tx) error {
		changed = 0
		for _, e := range entries {
			rows, err := tx.Exec(ctx, statement+` WHERE id = $1 AND `+stateOfJob+` IN ('`+strings.Join(names, `', '`)+`')`, e.id)
			if err != nil {
				return err
			}
			changed += rows
		}
		if changed == 0 || !forget {
			return nil
		}
		_, err := tx.Exec(ctx, `DELETE FROM hookonce_records WHERE key = $1`, key.Worker(workerName, entryKey))
		return err
	})
	if err == nil && changed == 0 {
		return fmt.Errorf("%w: %q is %s, and must be one of: %s", ErrWrongState, entryKey, entries[0].State, strings.Join(names, ", "))
	}
	in.db.wake()
	return err
}
