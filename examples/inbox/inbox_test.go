package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

var schemes = map[string]hookonce.Scheme{"lumeo": hookonce.Lumeo{}, "luma": hookonce.Luma{}, "lumeus": hookonce.Lumeus{Network: "testnet"}}

// service is the inbox on a real SQLite file, with time under the test's control.
type service struct {
	*inbox
	t   *testing.T
	mux *http.ServeMux
}

func settings(asset string) func(name string) string {
	values := map[string]string{"LUMEUS_NETWORK": "testnet", "DEPOSIT_ACCOUNT": strings.Repeat("G", 56), "DEPOSIT_ASSET": asset}
	return func(name string) string { return cmp.Or(values[name], hooktest.Secret) }
}

func TestAnAssetWithoutItsIssuerIsRefused(t *testing.T) {
	_, err := routes(nil, settings("USDC"))
	require.EqualError(t, err, `DEPOSIT_ASSET must be native, CODE:ISSUER or a contract address, not "USDC"`)
}

func start(t *testing.T, register func(*inbox)) service {
	in, err := openInbox(t.Context(), filepath.Join(t.TempDir(), "my inbox?.db"))
	require.NoError(t, err)
	register(in)
	mux, err := routes(in, settings("native"))
	require.NoError(t, err)
	require.NoError(t, in.jobs.Start(context.Background()))
	t.Cleanup(func() {
		assert.NoError(t, in.jobs.Stop(context.Background()))
		assert.NoError(t, in.db.Close())
	})
	return service{in, t, mux}
}

// send delivers a sample twice, as a new event, with each old text replaced by the new one after it.
func (s service) send(provider, topic string, edits ...string) {
	s.t.Helper()
	body := hooktest.Sample(schemes[provider], topic)
	for i := 0; i < len(edits); i += 2 {
		require.Contains(s.t, string(body), edits[i])
		body = bytes.ReplaceAll(body, []byte(edits[i]), []byte(edits[i+1]))
	}
	event := hooktest.NewEvent(schemes[provider], hooktest.Secret, body).Twin()
	for range 2 {
		w, sent := httptest.NewRecorder(), time.Now()
		s.mux.ServeHTTP(w, event.Request("/webhooks/"+provider))
		require.Equal(s.t, http.StatusNoContent, w.Code)
		require.Zero(s.t, time.Since(sent), "the answer waited for something")
	}
	time.Sleep(2 * time.Second)
}

func (s service) rows(query string) string {
	s.t.Helper()
	var text string
	require.NoError(s.t, s.db.QueryRow(`SELECT coalesce(group_concat(r, '; '), '') FROM (SELECT `+query+` ORDER BY 1)`).Scan(&text))
	return text
}

func (s service) jobStates() string {
	return s.rows(`state || ' ' || count(*) AS r FROM river_job GROUP BY state`)
}

func TestHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deposit, err := lumeus.Transfer.Decode(hooktest.NewDelivery(schemes["lumeus"], hooktest.Sample(schemes["lumeus"], lumeus.Transfer)))
		require.NoError(t, err)
		account, asset := deposit.Data.To, deposit.Data.Asset
		s := start(t, func(in *inbox) { shop{in, account, asset}.register() })

		for _, step := range [][2]string{
			{"payout.manual_review", "payout.manual_review"}, {"payout.confirmed", "payout.manual_review"},
			{"payout.settled", "payout.settled"}, {"payout.manual_review", "payout.settled"},
		} {
			s.send("lumeo", step[0])
			assert.Equal(t, step[1], s.rows(`status AS r FROM payouts`))
		}

		s.send("luma", "guest.registered")
		s.send("luma", "guest.registered")
		s.send("luma", "guest.updated")
		s.send("luma", "ticket.registered")
		s.send("luma", "ticket.registered", "tkt-A9eUq4Xm", "tkt-second")
		assert.Equal(t, "ines.okafor@example.com", s.rows(`email AS r FROM welcomes`))
		assert.Equal(t, "tkt-A9eUq4Xm; tkt-second", s.rows(`ticket_id AS r FROM badges`))

		s.send("lumeus", "transfer")
		s.send("lumeus", "transfer", asset, "USDC:GTHIEF")
		s.send("lumeus", "transfer", `"asset":"`+asset+`",`, "")
		s.send("lumeus", "transfer", account, "GOTHER")
		s.send("lumeus", "transfer", "token_transfer", "contract_event")
		assert.Equal(t, "customer-1042 1255000000", s.rows(`customer || ' ' || amount_raw AS r FROM deposits`))

		s.send("lumeus", "balance.changed", "6100480", "10", "16055000000", "1")
		s.send("lumeus", "balance.changed", "6100480", "30", "16055000000", "3")
		s.send("lumeus", "balance.changed", "6100480", "20", "16055000000", "2")
		assert.Equal(t, "3", s.rows(`balance_raw AS r FROM balances`))
		assert.Equal(t, "completed 17", s.jobStates())

		s.send("lumeo", "payout.failed", "payout.failed", "payout.reversed")
		assert.Contains(t, s.rows(`json(errors) AS r FROM river_job WHERE state <> 'completed'`), "no_handler")
	})
}

func TestSlowAndFailingWorkersHoldUpNoAnswer(t *testing.T) {
	for name, obstacle := range map[string]func(since time.Duration) error{
		"30 s an event": func(time.Duration) error {
			time.Sleep(30 * time.Second)
			return nil
		},
		"failing for ten minutes": func(since time.Duration) error {
			if since < 10*time.Minute {
				return errors.New("the CRM is down")
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				s := start(t, func(in *inbox) {
					hookonce.On(in.events, luma.GuestRegistered, func(ctx context.Context, e hookonce.Event[luma.Guest]) error {
						if err := obstacle(time.Since(began)); err != nil {
							return err
						}
						return shop{inbox: in}.welcome(ctx, e)
					})
				})
				for i := range 12 {
					s.send("luma", "guest.registered", "gst-", strings.Repeat("x", i))
				}
				assert.Equal(t, "0", s.rows(`count(*) AS r FROM welcomes`))
				for s.jobStates() != "completed 12" && time.Since(began) < time.Hour {
					time.Sleep(time.Minute)
				}
				assert.Equal(t, "completed 12", s.jobStates())
				assert.Equal(t, "12", s.rows(`count(*) AS r FROM welcomes`))
			})
		})
	}
}
