// Package inbox stores each webhook in your database, answers the provider at once,
// and runs your handler afterwards. A handler that fails is tried again for hours,
// and an event that fails every time is kept until you run it again or delete it.
//
//	in, err := inbox.New(store, inbox.Config{Handler: store.InTx(events)})
//	err = in.Migrate(ctx)
//	mux.Handle("/webhooks/luma", rc.Handle(in)) // rc has the same store
//	err = in.Run(ctx)
//
// The queue is River (https://riverqueue.com), on PostgreSQL or SQLite. A stored
// event is called an entry. The command hookonce-inbox shows entries and runs them again.
package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/key"
	"github.com/hookonce/hookonce/internal/seam"
	"github.com/hookonce/hookonce/store/sqlstore"
)

type recorderPort = seam.Port[seam.Recorder[*hookonce.Delivery]]

// An Inbox is a [hookonce.Handler] that stores deliveries. [Inbox.Run] then handles
// them. It is safe for concurrent use.
type Inbox struct {
	recorderPort
	config   Config // with the defaults filled in
	store    hookonce.Store
	db       *database
	enqueue  seam.Intake
	worker   *hookonce.Worker
	working  chan struct{} // holds one value for each running handler
	lockHeld time.Duration // by SQLite's one worker, since it last paused
}

// New returns an inbox in the database of store, which comes from
// [sqlstore.Postgres], [sqlstore.SQLite] or [sqlstore.Pgx]. It does not connect.
func New[S interface {
	*sqlstore.Store | *sqlstore.PgxStore[pgx.Tx]
	hookonce.Store
}](store S, c Config) (*Inbox, error) {
	if store == nil {
		return nil, errors.New("inbox: the store is nil")
	}
	in, err := newInbox(store, c)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return in, nil
}

func newInbox(store hookonce.Store, c Config) (*Inbox, error) {
	records, ok := seam.Find[*seam.Store](store)
	if !ok {
		return nil, errors.New("the store must come from sqlstore.Postgres, SQLite or Pgx")
	}
	db, err := newDatabase(records, c.Schema)
	if err != nil {
		return nil, err
	}
	if err := c.prepare(db); err != nil {
		return nil, err
	}
	in := &Inbox{config: c, store: store, db: db, enqueue: records.NewIntake(db.insertJobs), working: make(chan struct{}, c.Workers)}
	in.recorderPort = seam.Offer[seam.Recorder[*hookonce.Delivery]](in, in.record)
	in.worker, err = hookonce.NewWorker(hookonce.WorkerConfig{
		Name: workerName, Store: store, Timeout: c.Timeout, Retention: max(c.Keep, defaultKeep), Logger: c.Logger, OnResult: c.OnResult,
	})
	return in, err
}

// These names are part of the stored format.
const (
	workerName = "inbox"
	jobKind    = "webhook"
	queueName  = "hookonce"
)

// job is the arguments of a River job.
type job struct {
	Delivery *hookonce.Delivery `json:"delivery"`
	// NeedsHandler says that a type with no handler is a failure, as it would be over HTTP.
	NeedsHandler bool `json:"needs_handler,omitzero"`
}

func (job) Kind() string { return jobKind }

// record stores a delivery and the receiver's record of it in one commit.
func (in *Inbox) record(ctx context.Context, a seam.Attempt[*hookonce.Delivery]) (seam.Verdict, error) {
	if a.Store != in.store {
		return 0, seam.ErrOtherStore
	}
	ctx, cancel := context.WithDeadline(ctx, a.ClaimBy)
	defer cancel()
	if a.Event.Key == "" { // the receiver keeps no record of a test delivery
		a.Event = ownRecord(a.Delivery)
	}
	return in.add(ctx, a.Delivery, a.Event, a.Signature)
}

// HandleDelivery stores d, unless it is stored already. A receiver that is given
// the inbox directly does not call this: it saves its record and the entry in one
// commit. With a handler of yours in between, that takes three commits.
func (in *Inbox) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	if d == nil || d.ID == "" || d.Type == "" {
		return errors.New("inbox: the delivery has no id or no type")
	}
	verdict, err := in.add(ctx, d, ownRecord(d), seam.Claim{})
	if err == nil && verdict == seam.Held {
		return errors.New("inbox: another call is storing this event")
	}
	return err
}

// ownRecord keeps an event from being stored twice where the receiver's record is not in the same commit.
func ownRecord(d *hookonce.Delivery) seam.Claim {
	return seam.Claim{Key: key.Worker(workerName, key.Worker("stored", entryKey(d))), TTL: 3 * 24 * time.Hour}
}

func (in *Inbox) add(ctx context.Context, d *hookonce.Delivery, event, signature seam.Claim) (seam.Verdict, error) {
	args, err := json.Marshal(job{d, seam.NeedsHandler(ctx)})
	if err != nil {
		return 0, fmt.Errorf("inbox: %w", err)
	}
	verdict, err := in.enqueue(ctx, event, signature, string(args))
	if verdict == seam.Acquired {
		in.db.wake()
	}
	return verdict, err
}

func entryKey(d *hookonce.Delivery) string {
	return key.Event(key.Source(d.Receiver, d.Tenant, d.Provider, d.Network), d.ID)
}
