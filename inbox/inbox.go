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

// An Inbox is a [hookonce.Handler] that stores deliveries. [Inbox.Run] then handles
// them. It is safe for concurrent use.
type Inbox struct {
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
	if err := checkStores(store, c.Handler); err != nil {
		return nil, err
	}
	if err := c.prepare(db); err != nil {
		return nil, err
	}
	in := &Inbox{config: c, store: store, db: db, enqueue: records.NewIntake(db.insertJobs), working: make(chan struct{}, c.Workers)}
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

// Store implements [hookonce.Recorder].
func (in *Inbox) Store() hookonce.Store { return in.store }

// Unwrap returns [Config.Handler], so that a receiver can check it at start-up.
func (in *Inbox) Unwrap() hookonce.Handler { return in.config.Handler }

// Record implements [hookonce.Recorder]. It stores the delivery and the receiver's record of it in one commit.
func (in *Inbox) Record(ctx context.Context, a *hookonce.Attempt) (hookonce.ClaimState, error) {
	ctx, cancel := context.WithDeadline(ctx, a.ClaimBy)
	defer cancel()
	event := a.Event
	if event.Key == "" { // the receiver keeps no record of a test delivery
		event = ownRecord(a.Delivery)
	}
	return in.add(ctx, a.Delivery, event, a.Signature)
}

// HandleDelivery stores d, unless it is stored already. A receiver that is given
// the inbox directly does not call this: it saves its record and the entry in one
// commit. With a handler of yours in between, that takes three commits.
func (in *Inbox) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	if d == nil || d.ID == "" || d.Type == "" {
		return errors.New("inbox: the delivery has no id or no type")
	}
	verdict, err := in.add(ctx, d, ownRecord(d), hookonce.Record{})
	if err == nil && verdict == hookonce.Held {
		return errors.New("inbox: another call is storing this event")
	}
	return err
}

// ownRecord keeps an event from being stored twice where the receiver's record is not in the same commit.
func ownRecord(d *hookonce.Delivery) hookonce.Record {
	return hookonce.Record{Key: key.Worker(workerName, key.Worker("stored", d.Key())), TTL: 3 * 24 * time.Hour}
}

func (in *Inbox) add(ctx context.Context, d *hookonce.Delivery, event, signature hookonce.Record) (hookonce.ClaimState, error) {
	args, err := json.Marshal(job{d, !d.AckUnhandled})
	if err != nil {
		return 0, fmt.Errorf("inbox: %w", err)
	}
	verdict, err := in.enqueue(ctx, event, signature, string(args))
	if verdict == hookonce.Acquired {
		in.db.wake()
	}
	return verdict, err
}
