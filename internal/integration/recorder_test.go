package integration

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
)

// ownInTx is an InTx that uses only the public API. It keeps its records for ever, in a table of its own.
type ownInTx struct {
	db    *sql.DB
	store hookonce.Store
	next  hookonce.Handler
}

type ownTxKey struct{}

func (h ownInTx) Store() hookonce.Store { return h.store }

func (ownInTx) HandleDelivery(context.Context, *hookonce.Delivery) error {
	return errors.New("give ownInTx directly to a receiver or a worker")
}

func (h ownInTx) Record(ctx context.Context, a *hookonce.Attempt) (hookonce.ClaimState, error) {
	claiming, cancel := context.WithDeadline(ctx, a.ClaimBy)
	defer cancel()
	if s := a.Signature; s.Key != "" { // outside the transaction, so that it outlasts a rollback
		if state, err := h.store.Claim(claiming, s.Key, s.Owner, s.TTL); err != nil {
			return 0, err
		} else if state != hookonce.Acquired {
			return 0, hookonce.ErrSignatureReused
		}
	}
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	if a.Event.Key != "" { // a copy waits here until the first has committed or rolled back
		err := tx.QueryRowContext(claiming, `INSERT INTO handled (key) VALUES ($1) ON CONFLICT DO NOTHING RETURNING key`, a.Event.Key).Scan(new(string))
		if errors.Is(err, sql.ErrNoRows) {
			return hookonce.Done, nil
		} else if err != nil {
			return 0, err
		}
	}
	if !a.Run(context.WithValue(ctx, ownTxKey{}, tx), h.next) {
		return hookonce.Acquired, nil
	}
	return hookonce.Acquired, tx.Commit()
}

func TestAnInTxOfTheUsersOwn(t *testing.T) {
	c := newBackend(t, "postgres").migrated(t)
	execute(t, c, `CREATE TABLE handled (key TEXT PRIMARY KEY)`)
	rc, event := newReceiver(t, hookonce.Luma{}, c.Store), numbered(lumaProvider, 1)
	writeAndReturn := func(result error) hookonce.Recorder {
		return ownInTx{c.DB, c.Store, hookonce.HandlerFunc(func(ctx context.Context, d *hookonce.Delivery) error {
			_, err := ctx.Value(ownTxKey{}).(*sql.Tx).ExecContext(ctx, `INSERT INTO effects (id) VALUES ($1)`, d.ID)
			return errors.Join(err, result)
		})}
	}
	refusesReplay := func() {
		assert.ErrorIs(t, receive(t, rc, event.WithID("replay"), writeAndReturn(nil)).Err, hookonce.ErrSignatureReused)
	}
	event = event.At(event.Delivery().SignedAt)

	failed := receive(t, rc, event, writeAndReturn(errDown))
	require.ErrorIs(t, failed.Err, errDown)
	assert.Equal(t, 500, failed.Status)
	refusesReplay()
	assert.Zero(t, count(t, c, "effects")+count(t, c, "handled"))

	outcomes, want := make([]hookonce.Outcome, 8), []hookonce.Outcome{hookonce.OutcomeHandled}
	atOnce(len(outcomes), func(i int) { outcomes[i] = receive(t, rc, event, writeAndReturn(nil)).Outcome })
	for range len(outcomes) - 1 {
		want = append(want, hookonce.OutcomeDuplicate)
	}
	assert.ElementsMatch(t, want, outcomes)
	refusesReplay()
	assert.Equal(t, 1, count(t, c, "effects"))
}
