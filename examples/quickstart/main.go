// Command quickstart serves all three providers on a free loopback port, sends
// them real requests, and prints what became of each.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// app stands for your service.
type app struct {
	down atomic.Bool // fail the next event
	work chan string // what the handlers did
}

func (a *app) do(work string) error {
	if a.down.Swap(false) {
		return errors.New("the database is down")
	}
	a.work <- work
	return nil
}

// handlers has a router for each receiver.
func (a *app) handlers() hookonce.ByReceiver {
	payouts, calendar, deposits := hookonce.NewRouter(), hookonce.NewRouter(), hookonce.NewRouter()
	hookonce.On(payouts, lumeo.PayoutSettled, func(_ context.Context, e hookonce.Event[lumeo.Payout]) error {
		return a.do("marked " + e.Data.PaymentID + " paid")
	})
	hookonce.On(calendar, luma.GuestRegistered, func(_ context.Context, e hookonce.Event[luma.Guest]) error {
		return a.do("welcomed " + e.Data.UserName)
	})
	hookonce.On(deposits, lumeus.Transfer, func(_ context.Context, e hookonce.Event[lumeus.TokenTransfer]) error {
		return a.do("saw a transfer of " + e.Data.Amount)
	})
	return hookonce.ByReceiver{"payouts": payouts, "calendar": calendar, "deposits": deposits}
}

func run(out io.Writer) error {
	providers := []struct {
		name   string // of the receiver
		scheme hookonce.Scheme
		topic  string
	}{
		{"payouts", hookonce.Lumeo{}, string(lumeo.PayoutSettled)},
		{"calendar", hookonce.Luma{}, string(luma.GuestRegistered)},
		{"deposits", hookonce.Lumeus{Network: "testnet"}, string(lumeus.Transfer)},
	}
	service := &app{work: make(chan string, 1)}
	results := make(chan hookonce.Result, 1)
	handlers, store, mux := service.handlers(), hookonce.NewMemoryStore(), http.NewServeMux()
	for _, p := range providers {
		rc, err := hookonce.NewReceiver(hookonce.Config{
			Name:     p.name,
			Scheme:   p.scheme,
			Secrets:  []string{hooktest.Secret},
			Store:    store,
			Logger:   slog.New(slog.DiscardHandler),
			OnResult: func(_ context.Context, r hookonce.Result) { results <- r },
		})
		if err != nil {
			return err
		}
		mux.Handle("/webhooks/"+p.name, rc.Handle(handlers[p.name]))
	}
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, p := range providers {
		url, body := server.URL+"/webhooks/"+p.name, hooktest.Sample(p.scheme, p.topic)
		first := hooktest.NewEvent(p.scheme, hooktest.Secret, body)
		second := first.Twin()
		_, _ = fmt.Fprintf(out, "\nPOST %s (%s)\n", url, p.topic)
		for _, step := range []struct {
			name  string
			event hooktest.Event
			down  bool
			want  hookonce.Outcome
		}{
			{"valid", first, false, hookonce.OutcomeHandled},
			{"repeated", first, false, hookonce.OutcomeDuplicate},
			{"forged", hooktest.NewEvent(p.scheme, "whsec_guessed", body), false, hookonce.OutcomeRejected},
			{"new, handler fails", second, true, hookonce.OutcomeFailed},
			{"retried", second, false, hookonce.OutcomeHandled},
		} {
			service.down.Store(step.down)
			response, err := server.Client().Do(step.event.Request(url))
			if err != nil {
				return err
			}
			_ = response.Body.Close()
			result := <-results
			if result.Outcome != step.want {
				return fmt.Errorf("%s, %s: got %s, want %s", p.name, step.name, result.Outcome, step.want)
			}
			detail := hookonce.Code(result.Err)
			if len(service.work) > 0 {
				detail = <-service.work
			}
			_, _ = fmt.Fprintf(out, "  %-20s %d  %-10s %s\n", step.name, response.StatusCode, result.Outcome, detail)
		}
	}
	return nil
}
