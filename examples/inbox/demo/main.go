// Command demo shows the inbox on a temporary SQLite file. A handler fails for
// good, is mended, and the event is retried.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/store/sqlstore"
)

func main() {
	dir := must(os.MkdirTemp("", "hookonce-demo"))
	defer os.RemoveAll(dir)
	run(dir, os.Stdout)
}

func run(dir string, out io.Writer) {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	db := must(sql.Open("sqlite", "file:"+url.PathEscape(filepath.Join(dir, "demo.db"))+"?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	must(db.Exec(`CREATE TABLE ledger (payment_id TEXT)`))
	store, quiet := sqlstore.SQLite(db), slog.New(slog.DiscardHandler)

	var mended atomic.Bool
	events := hookonce.NewRouter()
	hookonce.On(events, lumeo.PayoutSettled, func(ctx context.Context, e hookonce.Event[lumeo.Payout]) error {
		_, err := store.Tx(ctx).ExecContext(ctx, `INSERT INTO ledger VALUES ($1)`, e.Data.PaymentID)
		if !mended.Load() {
			return errors.New("a bug in the handler") // the row above is rolled back
		}
		return err
	})
	in := must(inbox.New(store, inbox.Config{
		Handler: store.InTx(events), MaxAttempts: 3, Backoff: func(int) time.Duration { return 0 }, Logger: quiet,
	}))
	check(in.Migrate(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { check(in.Run(ctx)) })
	defer workers.Wait()
	defer stop()

	scheme := hookonce.Lumeo{}
	rc := must(hookonce.NewReceiver(hookonce.Config{Name: "payouts", Scheme: scheme, Secrets: []string{hooktest.Secret}, Store: store, Logger: quiet}))
	headers, body, err := hooktest.NewEvent(scheme, hooktest.Secret, hooktest.Sample(scheme, lumeo.PayoutSettled)).Sign()
	check(err)
	say := func(step, format string, args ...any) {
		_, _ = fmt.Fprintf(out, "  %-20s %s\n", step, fmt.Sprintf(format, args...))
	}
	await := func(step, id string, want inbox.State) inbox.Entry {
		for ; ; time.Sleep(10 * time.Millisecond) {
			if entry := must(in.Find(ctx, id))[0]; entry.State == want {
				var rows int
				check(db.QueryRow(`SELECT count(*) FROM ledger`).Scan(&rows))
				say(step, "%s, attempts: %d, rows in the ledger: %d", entry.State, entry.Attempts, rows)
				return entry
			}
		}
	}

	_, _ = fmt.Fprintln(out, "\nThe inbox, on a temporary SQLite file")
	res := rc.Receive(ctx, headers, body, in)
	check(res.Err)
	say("a payout comes", "%d, stored", res.Status)
	entry := await("the handler fails", res.Delivery.ID, inbox.Failed)
	say("the entry is kept", "%s: %s", entry.Key, entry.LastError)
	mended.Store(true)
	check(in.Retry(ctx, entry.Key))
	await("mended and retried", res.Delivery.ID, inbox.Handled)
	res = rc.Receive(ctx, headers, body, in)
	say("it comes again", "%d, %s", res.Status, res.Outcome)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
