package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/store/sqlstore"
)

type webhookJob struct {
	Delivery *hookonce.Delivery `json:"delivery"`
}

func (webhookJob) Kind() string { return "webhook" }

type jobKey struct{}

// inbox is all the glue between hookonce and River: this is the file to copy.
type inbox struct {
	db     *sql.DB
	store  *sqlstore.Store
	events *hookonce.Router
	jobs   *river.Client[*sql.Tx]
}

func newInbox(db *sql.DB, store *sqlstore.Store, driver riverdriver.Driver[*sql.Tx]) (in *inbox, err error) {
	in = &inbox{db: db, store: store, events: hookonce.NewRouter()}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(in.work))
	// By default River tries a job 25 times, over about three weeks.
	in.jobs, err = river.NewClient(driver, &river.Config{
		Workers:                     workers,
		Queues:                      map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		JobTimeout:                  time.Minute,
		RescueStuckJobsAfter:        2 * time.Minute, // a killed worker's job would otherwise wait an hour
		DiscardedJobRetentionPeriod: -1,              // a failed job is an acknowledged event: keep it
		SoftStopTimeout:             20 * time.Second,
	})
	return in, err
}

// HandleDelivery runs before the answer. The job and the "done" mark commit together.
func (in *inbox) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	return in.transact(ctx, func(tx *sql.Tx) error {
		if _, err := in.jobs.InsertTx(ctx, tx, webhookJob{d}, nil); err != nil {
			return err
		}
		return in.store.CompleteTx(ctx, tx)
	})
}

// work runs after the answer. An error makes River retry with backoff.
func (in *inbox) work(ctx context.Context, job *river.Job[webhookJob]) error {
	d := job.Args.Delivery
	err := in.events.HandleDelivery(context.WithValue(ctx, jobKey{}, job), d)
	// An unknown payout event stays queued until a handler for it is deployed.
	if errors.Is(err, hookonce.ErrNoHandler) && d.Provider != "lumeo" {
		slog.WarnContext(ctx, "no handler", "provider", d.Provider, "type", d.Type, "id", d.ID)
		return nil
	}
	if err == nil {
		slog.InfoContext(ctx, "handled", "provider", d.Provider, "type", d.Type, "id", d.ID)
	}
	return err
}

// finish commits a handler's effect and the end of its job together. Do slow work
// before it: SQLite has one writer, and an open transaction would hold up answers.
func (in *inbox) finish(ctx context.Context, statement string, args ...any) error {
	return in.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
			return err
		}
		_, err := river.JobCompleteTx[riverdriver.Driver[*sql.Tx]](ctx, tx, ctx.Value(jobKey{}).(*river.Job[webhookJob]))
		return err
	})
}

func (in *inbox) transact(ctx context.Context, f func(*sql.Tx) error) error {
	tx, err := in.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}
