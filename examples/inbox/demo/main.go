// Command demo shows the inbox on a temporary SQLite file. Three related events run in
// order. Then a handler fails for good, is mended, and the event is retried.
// Last, it finds deposits whose webhooks never came.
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
	catchUp(os.Stdout)
}

func run(dir string, out io.Writer) {
	ctx := context.Background()
	db := must(sql.Open("sqlite", "file:"+url.PathEscape(filepath.Join(dir, "demo.db"))+"?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	must(db.Exec(`CREATE TABLE ledger (payment_id TEXT)`))
	store, quiet := sqlstore.SQLite(db), slog.New(slog.DiscardHandler)

	calendar := hookonce.NewRouter()
	calendar.Fallback(func(_ context.Context, d *hookonce.Delivery) error {
		say(out, "handled", "%s, about %s", d.Type, d.Subject)
		return nil
	})
	payouts, mended := hookonce.NewRouter(), false
	hookonce.On(payouts, lumeo.PayoutSettled, func(ctx context.Context, e hookonce.Event[lumeo.Payout]) error {
		_, err := store.Tx(ctx).ExecContext(ctx, `INSERT INTO ledger VALUES ($1)`, e.Data.PaymentID)
		if !mended {
			return errors.New("a bug in the handler") // the row above is rolled back
		}
		return err
	})
	in := must(inbox.New(store, inbox.Config{
		Handler:     hookonce.ByReceiver{"calendar": calendar, "payouts": store.InTx(payouts)},
		MaxAttempts: 3, Backoff: func(int) time.Duration { return 0 }, Logger: quiet,
	}))
	check(in.Migrate(ctx))

	send := func(name string, scheme hookonce.Scheme, topic string) hookonce.Result {
		rc := must(hookonce.NewReceiver(hookonce.Config{Name: name, Scheme: scheme, Secrets: []string{hooktest.Secret}, Store: store, Logger: quiet}))
		headers, body, err := hooktest.NewEvent(scheme, hooktest.Secret, hooktest.Sample(scheme, topic)).Sign()
		check(err)
		res := rc.Receive(ctx, headers, body, in)
		check(res.Err)
		return res
	}
	work := func(step, id string) inbox.Entry {
		check(in.Drain(ctx)) // a service calls Run
		var rows int
		check(db.QueryRow(`SELECT count(*) FROM ledger`).Scan(&rows))
		entry := must(in.Find(ctx, id))[0]
		say(out, step, "%s, attempts: %d, rows in the ledger: %d", entry.State, entry.Attempts, rows)
		return entry
	}

	_, _ = fmt.Fprintln(out, "\nThe inbox, on a temporary SQLite file: one guest's events wait, and ten workers run them in order")
	for _, topic := range []string{"guest.registered", "ticket.registered", "guest.refunded"} {
		say(out, "stored", "%s, %d", topic, send("calendar", hookonce.Luma{}, topic).Status)
	}
	check(in.Drain(ctx))

	_, _ = fmt.Fprintln(out, "\nThe inbox keeps an event that fails")
	res := send("payouts", hookonce.Lumeo{}, "payout.settled")
	say(out, "a payout comes", "%d, stored", res.Status)
	entry := work("the handler fails", res.Delivery.ID)
	say(out, "the entry is kept", "%s: %s", entry.Key, entry.LastError)
	mended = true
	check(in.Retry(ctx, entry.Key))
	work("mended and retried", res.Delivery.ID)
	res = send("payouts", hookonce.Lumeo{}, "payout.settled")
	say(out, "it comes again", "%d, %s", res.Status, res.Outcome)
}

func say(out io.Writer, step, format string, args ...any) {
	_, _ = fmt.Fprintf(out, "  %-20s %s\n", step, fmt.Sprintf(format, args...))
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
