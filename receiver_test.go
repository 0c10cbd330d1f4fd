package hookonce_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

type ruled struct {
	hookonce.Lumeo
	rules hookonce.Rules
}

func (s ruled) Rules() (hookonce.Rules, error) { return s.rules, nil }

func TestBadConfig(t *testing.T) {
	for cause, edit := range map[string]func(*hookonce.Config){
		"Name is required":               func(c *hookonce.Config) { c.Name = " " },
		"up to 200 bytes":                func(c *hookonce.Config) { c.Name = strings.Repeat("n", 201) },
		"no control character":           func(c *hookonce.Config) { c.Name = "a\nb" },
		"Scheme is required":             func(c *hookonce.Config) { c.Scheme = nil },
		"no secret":                      func(c *hookonce.Config) { c.Secrets = nil },
		"Store is required":              func(c *hookonce.Config) { c.Store = nil },
		"must not be negative":           func(c *hookonce.Config) { c.MaxBodyBytes = -1 },
		"Timeout is only 30ns":           func(c *hookonce.Config) { c.Timeout = 30 },
		"outlast luma's retries (7m0s)":  func(c *hookonce.Config) { c.Timeout = 410 * time.Second },
		"outlast lumeus's retries":       func(c *hookonce.Config) { c.Scheme, c.Timeout = testnet, hookonce.Forever },
		"Retention 29m0s is too short":   func(c *hookonce.Config) { c.Retention = 29 * time.Minute },
		"cover lumeo's retries":          func(c *hookonce.Config) { c.Scheme, c.Retention = hookonce.Lumeo{}, time.Hour },
		`"testnet" or "mainnet", not ""`: func(c *hookonce.Config) { c.Scheme = hookonce.Lumeus{} },
		"negative Tolerance":             func(c *hookonce.Config) { c.Scheme = hookonce.Luma{Tolerance: -1} },
		"names no Provider":              func(c *hookonce.Config) { c.Scheme = ruled{} },
		"signs neither id nor time": func(c *hookonce.Config) {
			c.Scheme = ruled{rules: hookonce.Rules{Provider: "p", UnsignedID: true}}
		},
	} {
		c := hookonce.Config{Name: "n", Scheme: hookonce.Luma{}, Secrets: []string{secret}, Store: hookonce.NewMemoryStore()}
		edit(&c)
		_, err := hookonce.NewReceiver(c)
		require.ErrorContains(t, err, cause)
	}
}

func requireOutcome(t *testing.T, want hookonce.Outcome, wantErr error) func(hookonce.Outcome, error) {
	return func(got hookonce.Outcome, err error) {
		t.Helper()
		require.ErrorIs(t, err, wantErr)
		require.Equal(t, want, got)
	}
}

func TestProcessForAWorker(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		store := hookonce.NewMemoryStore()
		intake := newRig(t, p.scheme, withStore(store))
		worker := newRig(t, p.scheme, withStore(store), func(c *hookonce.Config) { c.Name = "worker" })
		var queued *hookonce.Delivery
		deliver(intake.Handle(onDelivery(func(d *hookonce.Delivery) { queued = throughJSON(t, d) })), p.event())

		var runs counter
		down := errors.New("down")
		requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrSameReceiver)(intake.Process(t.Context(), queued, &runs))
		requireOutcome(t, hookonce.OutcomeFailed, down)(worker.Process(t.Context(), queued,
			hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error { return down })))
		requireOutcome(t, hookonce.OutcomeHandled, nil)(worker.Process(t.Context(), queued, &runs))
		requireOutcome(t, hookonce.OutcomeDuplicate, nil)(worker.Process(t.Context(), queued, &runs))
		assert.EqualValues(t, 1, runs.Load())
		assert.Equal(t, "test", worker.last().Delivery.Receiver)
	})
}

func TestAFailedDeliveryCanBeTriedAgainByHand(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		rc, event := newRig(t, p.scheme), p.event()
		require.Equal(t, 500, deliver(rc.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) })), event))
		d := rc.last().Delivery
		d.Receiver = ""
		var runs counter
		requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Process(t.Context(), d, &runs))
		assert.Equal(t, 204, deliver(rc.Handle(&runs), event))
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestProcessWithNoHandler(t *testing.T) {
	for p, err := range map[provider]error{lumeoProvider: hookonce.ErrNoHandler, lumaProvider: nil} {
		requireOutcome(t, hookonce.OutcomeNoHandler, err)(newRig(t, p.scheme).Process(t.Context(), p.event().Delivery(), hookonce.NewRouter()))
	}
}

func TestProcessEndsWithItsCaller(t *testing.T) {
	rc := newRig(t, hookonce.Lumeo{}, withStore(strictStore{hookonce.NewMemoryStore()}))
	d := lumeoProvider.event().Delivery()
	ctx, cancel := context.WithCancel(t.Context())
	requireOutcome(t, hookonce.OutcomeFailed, context.Canceled)(rc.Process(ctx, d,
		hookonce.HandlerFunc(func(ctx context.Context, _ *hookonce.Delivery) error {
			cancel()
			return ctx.Err()
		})))
	requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Process(t.Context(), d, new(counter)))
}

func TestProcessRefuses(t *testing.T) {
	rc, now := newRig(t, hookonce.Luma{}), time.Now()
	process := func(d *hookonce.Delivery) (hookonce.Outcome, error) { return rc.Process(t.Context(), d, new(counter)) }
	requireOutcome(t, hookonce.OutcomeHandled, nil)(process(lumaProvider.event().WithID("a").At(now).Delivery()))
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrSignatureReused)(process(lumaProvider.event().WithID("b").At(now).Delivery()))
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(process(lumeoProvider.event().Delivery()))
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrMalformedEvent)(process(&hookonce.Delivery{Provider: "luma", Type: "t"}))
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrMalformedEvent)(process(nil))
}

func TestGapFilling(t *testing.T) {
	mainnet := hookonce.Lumeus{Network: "mainnet"}
	for _, topic := range []string{"transfer", "contract_event:transfer"} {
		record := bytes.Replace(hooktest.Sample(mainnet, topic), []byte("{"), []byte(`{"paging_token":"7",`), 1)
		d, err := mainnet.UnverifiedDelivery(record)
		require.NoError(t, err)
		assert.Equal(t, topic, d.Type)

		var runs counter
		rc := newRig(t, mainnet)
		requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Process(t.Context(), d, &runs))
		requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Process(t.Context(), d, &runs))
		assert.Equal(t, 204, deliver(rc.Handle(&runs), sample(mainnet, topic)))
		assert.EqualValues(t, 1, runs.Load())

		rc = newRig(t, mainnet)
		assert.Equal(t, 204, deliver(rc.Handle(&runs), sample(mainnet, topic)))
		requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Process(t.Context(), d, &runs))
		requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(newRig(t, testnet).Process(t.Context(), d, &runs))
	}

	record := hooktest.Sample(testnet, lumeus.Transfer)
	_, err := mainnet.UnverifiedDelivery(record)
	require.ErrorIs(t, err, hookonce.ErrUnexpectedSource)
	_, err = testnet.UnverifiedDelivery(record[:len(record)-5])
	require.ErrorIs(t, err, hookonce.ErrMalformedEvent)
}
