package main

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/hookonce/hookonce/event/lumeus"
)

// riverJob is what a user would queue on River directly.
type riverJob struct {
	ID   string `json:"id" river:"unique"`
	Body []byte `json:"body"`
}

func (riverJob) Kind() string { return "webhook" }

func newRiver[Tx any](driver riverdriver.Driver[Tx], c river.Config) *river.Client[Tx] {
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(context.Background(), rivermigrate.DirectionUp, nil))
	c.Logger = quiet
	return must(river.NewClient(driver, &c))
}

func (db database) riverDriver() riverdriver.Driver[*sql.Tx] {
	if db.kind == "sqlite" {
		return riversqlite.New(db.DB)
	}
	return riverdatabasesql.New(db.DB)
}

func (db database) riverInsert() func(context.Context, string, []byte) {
	if db.Pool != nil {
		return insertUnique(riverpgxv5.New(db.Pool))
	}
	return insertUnique(db.riverDriver())
}

func insertUnique[Tx any](driver riverdriver.Driver[Tx]) func(context.Context, string, []byte) {
	client := newRiver(driver, river.Config{})
	return func(ctx context.Context, id string, body []byte) {
		expect(must(client.Insert(ctx, riverJob{id, body}, &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}})).UniqueSkippedAsDuplicate, false)
	}
}

// riverWorkingOff is River at its fastest pace, with ten workers. With inTx, each job commits its effect and its end together.
func (db database) riverWorkingOff(inTx bool, jobs int) side {
	if db.Pool != nil {
		return workingOffRiver(riverpgxv5.New(db.Pool), inTx, jobs, func(ctx context.Context, job *river.Job[riverJob]) error {
			return pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
				must(tx.Exec(ctx, effect, job.Args.ID))
				_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
				return err
			})
		})
	}
	return workingOffRiver(db.riverDriver(), inTx, jobs, func(ctx context.Context, job *river.Job[riverJob]) error {
		tx := must(db.DB.BeginTx(ctx, nil))
		must(tx.ExecContext(ctx, effect, job.Args.ID))
		must(river.JobCompleteTx[riverdriver.Driver[*sql.Tx]](ctx, tx, job))
		return tx.Commit()
	})
}

func workingOffRiver[Tx any](driver riverdriver.Driver[Tx], inTx bool, jobs int, commit func(context.Context, *river.Job[riverJob]) error) side {
	ctx, workers, finished := context.Background(), river.NewWorkers(), make(chan struct{})
	var left atomic.Int64
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverJob]) error {
		if parse[lumeus.TokenTransfer](job.Args.Body); inTx {
			check(commit(ctx, job))
		}
		if left.Add(-1) == 0 {
			finished <- struct{}{}
		}
		return nil
	}))
	client := newRiver(driver, river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin, JobTimeout: time.Minute,
	})
	return func() func() {
		var batch []river.InsertManyParams
		for _, r := range lumeusProvider.newEvents(jobs) {
			batch = append(batch, river.InsertManyParams{Args: riverJob{parse[struct{ ID string }](r.body).ID, r.body}})
		}
		must(client.InsertMany(ctx, batch))
		left.Store(int64(jobs))
		return func() {
			check(client.Start(ctx))
			<-finished
			check(client.Stop(ctx)) // it saves the last results
		}
	}
}
