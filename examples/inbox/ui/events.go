package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/store/sqlstore"
)

// makeUp fills the inbox with a day's events, of which a few have gone wrong.
func makeUp(ctx context.Context, db *sql.DB, store *sqlstore.Store) error {
	random, faults := rand.New(rand.NewPCG(1, 2)), map[string]error{}
	in, err := inbox.New(store, inbox.Config{
		Handler: hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error { return faults[d.ID] }),
		Backoff: func(int) time.Duration { return time.Hour }, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	failures := []error{in.Migrate(ctx), in.Pause(ctx, "shops")}
	add := func(d hookonce.Delivery, fault error) {
		d.ID, d.AckUnhandled = fmt.Sprintf("evt_%012x", random.Int64N(1<<48)), true
		faults[d.ID] = fault
		failures = append(failures, in.HandleDelivery(ctx, &d))
	}
	for i := range 150 {
		payment := fmt.Sprint("pay_", 4200+i)
		for _, topic := range []string{"payout.confirmed", "payout.settled"} {
			var fault error
			if topic == "payout.settled" && (i > 60 && i < 66 || i == 148) {
				fault = inbox.Permanent(errors.New("the ledger has no account for this payee"))
			}
			add(hookonce.Delivery{Receiver: "payouts", Provider: "lumeo", Type: topic, Subject: payment,
				Body: fmt.Appendf(nil, `{"type":%q,"data":{"paymentId":%q}}`, topic, payment)}, fault)
		}
		topic, fault := "guest.registered", error(nil)
		if i%50 == 7 {
			topic, fault = "guest.updated", hookonce.ErrNoHandler
		} else if i == 146 || i == 149 {
			fault = errors.New("the mail service answered 503")
		}
		add(hookonce.Delivery{Receiver: "calendars", Provider: "luma", Tenant: []string{"harbour-club", "city-choir"}[i%2], Type: topic,
			Subject: fmt.Sprint("gst-", 9000+i), Body: hooktest.Sample(hookonce.Luma{}, topic)}, fault)
	}
	add(hookonce.Delivery{Receiver: "shops", Provider: "shopify", Type: "orders/create", Subject: "820982911", Body: []byte(`{"id":820982911}`),
		Unsigned: map[string]string{"X-Shopify-Shop-Domain": "example.myshopify.com"}}, nil)
	failures = append(failures, in.Drain(ctx))

	// Only made-up events need this: it spreads them over the last day, in waves.
	_, err = db.ExecContext(ctx, `
		UPDATE hookonce_entries SET received_at = received_at - ago, finished_at = finished_at - ago
		FROM (SELECT id AS n, CAST((451 - id + 14 * sin((451 - id) / 24.0)) * 180e6 AS integer) AS ago FROM hookonce_entries) WHERE id = n`)
	return errors.Join(append(failures, err)...)
}
