package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

var quiet = slog.New(slog.DiscardHandler)

func (b *bench) inbox() {
	b.intake()
	b.workingOff()
	b.lookUps()
}

func (db database) inbox(c inbox.Config) *inbox.Inbox {
	c.Logger = quiet
	in := must(db.Inbox(c))
	check(in.Migrate(context.Background()))
	return in
}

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

func insertUnique[Tx any](driver riverdriver.Driver[Tx]) func(context.Context, string, []byte) {
	client := newRiver(driver, river.Config{})
	return func(ctx context.Context, id string, body []byte) {
		expect(must(client.Insert(ctx, riverJob{id, body}, &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}})).UniqueSkippedAsDuplicate, false)
	}
}

func (b *bench) intake() {
	b.compareSQL("The inbox's intake, against verifying and River's Insert with unique arguments", func(db database, p provider) (_, _ http.Handler) {
		own := db.beside()
		insert := insertUnique(own.riverDriver())
		if own.Pool != nil {
			insert = insertUnique(riverpgxv5.New(own.Pool))
		}
		return p.mount(db, db.inbox(inbox.Config{})), p.verifyOnly(insert)
	})
}

const backlog = 10_000

// inBackground runs the inbox until the returned function is called.
func inBackground(in *inbox.Inbox) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { check(in.Run(ctx)) })
	return func() { cancel(); running.Wait() }
}

// drainTime is the time for each entry until n effects are there.
func (db database) drainTime(n int) nanos {
	began := time.Now()
	for done := 0; done < n; time.Sleep(20 * time.Millisecond) {
		check(db.DB.QueryRow(`SELECT count(*) FROM ledger`).Scan(&done))
	}
	return nanos(time.Since(began)) / nanos(n)
}

// riverDrainTime is River with ten workers and its default pace. Each job commits its effect and its end together.
// That pace is steady, so a short backlog shows it.
func (db database) riverDrainTime() nanos {
	const jobs = 500
	ctx, workers := context.Background(), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverJob]) error {
		tx := must(db.DB.BeginTx(ctx, nil))
		must(tx.ExecContext(ctx, effect, job.Args.ID))
		must(river.JobCompleteTx[riverdriver.Driver[*sql.Tx]](ctx, tx, job))
		return tx.Commit()
	}))
	client := newRiver(db.riverDriver(), river.Config{Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}}})
	for i, r := range lumeusProvider.newEvents(jobs) {
		must(client.Insert(ctx, riverJob{fmt.Sprint(i), r.body}, nil))
	}
	check(client.Start(ctx))
	defer func() { check(client.Stop(ctx)) }()
	return db.drainTime(jobs)
}

func (b *bench) workingOff() {
	b.table("Working off 10,000 entries under InTx", "Database", "Time per entry", "Speed against River with its defaults", "From the 204 to the handler, when idle")
	for _, kind := range sqlKinds {
		db, stop := openSQL(kind)
		ctx, handled := context.Background(), make(chan time.Time, 2*backlog)
		in := db.inbox(inbox.Config{Handler: db.effects(), OnResult: func(_ context.Context, r hookonce.Result) {
			check(r.Err)
			handled <- time.Now().Add(-r.Duration)
		}})
		rc, requests := must(hookonce.NewReceiver(lumeusProvider.config(db.Store))), lumeusProvider.newEvents(backlog+b.rounds)
		send := func(_, i int) { check(rc.Receive(ctx, requests[i].header, requests[i].body, in).Err) }
		share(backlog, 64, send)
		stopWorkers := inBackground(in)
		ours := db.drainTime(backlog)
		for range backlog {
			<-handled
		}
		var delays []nanos
		for i := range b.rounds {
			time.Sleep(330 * time.Millisecond)
			send(0, backlog+i)
			answered := time.Now()
			delays = append(delays, nanos((<-handled).Sub(answered)))
		}
		stopWorkers()
		stop()

		db, stop = openSQL(kind)
		b.row(kind, ours.String(), ratio(db.riverDrainTime(), ours), median(delays).String())
		stop()
	}
}

// withEntries returns an inbox of handled entries, of which the oldest hundred have failed.
func (db database) withEntries(n int) *inbox.Inbox {
	in := db.inbox(inbox.Config{})
	must(db.DB.Exec(fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO %[2]s (source, event_id, line, receiver, tenant, subject, type, size, state, attempts, received_at, finished_at)
		SELECT 'bench/lumeo', 'evt_' || i, 'bench|pay_' || i, 'bench', '', 'pay_' || i, 't', 0, CASE WHEN i <= 100 THEN 'failed' ELSE 'handled' END, 1, %[4]d - i, %[4]d - i FROM n;
		INSERT INTO %[3]s (id, delivery) SELECT id, '{"id":"' || event_id || '","type":"t","provider":"lumeo","receiver":"bench"}' FROM %[2]s`,
		n, servers.Table(db.kind, "entries"), servers.Table(db.kind, "deliveries"), time.Now().UnixMicro())))
	if db.kind != "sqlite" {
		must(db.DB.Exec(`VACUUM ANALYZE`))
	}
	return in
}

func (b *bench) lookUps() {
	b.table("Looking up entries", "Database", "Call", "Time with 50,000", "With 500,000", "Ratio")
	ctx := context.Background()
	firstPage := func(f inbox.Filter) func(*inbox.Inbox) {
		return func(in *inbox.Inbox) {
			for _, err := range in.List(ctx, f) {
				check(err)
				return
			}
			panic("no entry")
		}
	}
	for _, kind := range []string{"pgx", "sqlite"} {
		small, stopSmall := openSQL(kind)
		large, stopLarge := openSQL(kind)
		few, many := small.withEntries(50_000), large.withEntries(500_000)
		for _, call := range []struct {
			name string
			op   func(*inbox.Inbox)
		}{
			{"`Find`", func(in *inbox.Inbox) { expect(len(must(in.Find(ctx, "evt_777"))), 1) }},
			{"`List`", firstPage(inbox.Filter{})},
			{"`List` of failed entries", firstPage(inbox.Filter{State: inbox.Failed})},
			{"`List` of handled entries", firstPage(inbox.Filter{State: inbox.Handled})},
		} {
			t := b.medians(repeats, repeat(func() { call.op(few) }), repeat(func() { call.op(many) }))
			b.row(kind, call.name, t[0].String(), t[1].String(), ratio(t[1], t[0]))
		}
		stopSmall()
		stopLarge()
	}
}
