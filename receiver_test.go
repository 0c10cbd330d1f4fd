package hookonce_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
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
		"in place of Replayable": func(c *hookonce.Config) {
			c.Scheme = ruled{rules: hookonce.Rules{Provider: "p", Replayable: true, Tolerance: time.Second}}
		},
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

func TestProcessUnderAnotherName(t *testing.T) {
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

func TestRetry(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		rc, event := newRig(t, p.scheme), p.event()
		require.Equal(t, 500, deliver(rc.Handle(hookonce.HandlerFunc(explode)), event))
		d := throughJSON(t, rc.last().Delivery)
		var runs counter
		_, err := rc.Process(t.Context(), d, &runs)
		require.ErrorContains(t, err, "call Retry")
		requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Retry(t.Context(), d, &runs))
		requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Retry(t.Context(), d, &runs))
		assert.Equal(t, 204, deliver(rc.Handle(&runs), event))

		other := newRig(t, p.scheme, func(c *hookonce.Config) { c.Name = "other" })
		requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(other.Retry(t.Context(), d, &runs))
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestRetryRefusesAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rc, event := newRig(t, hookonce.Luma{}), lumaProvider.event().At(time.Now())
		require.Equal(t, 204, deliver(rc.Handle(new(counter)), event))
		require.Equal(t, 409, deliver(rc.Handle(new(counter)), event.WithID("replayed")))
		time.Sleep(time.Hour)
		requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(rc.Retry(t.Context(), rc.last().Delivery, new(counter)))
	})
}

func TestReceive(t *testing.T) {
	h, body := sign(t, lumaProvider.event())
	rc := newRig(t, hookonce.Luma{}, func(c *hookonce.Config) { c.MaxBodyBytes = int64(len(body)) })
	var runs counter
	status := func(body []byte, handler hookonce.Handler) int {
		res := rc.Receive(t.Context(), h, body, handler)
		assert.Equal(t, rc.last(), res)
		return res.Status
	}
	assert.Equal(t, 500, status(body, hookonce.HandlerFunc(explode)))
	assert.Equal(t, 204, status(body, &runs))
	assert.Equal(t, 204, status(body, &runs))
	assert.Equal(t, 413, status(append(body, ' '), &runs))
	require.NoError(t, rc.SetSecrets("whsec_next"))
	assert.Equal(t, 401, status(body, &runs))
	assert.EqualValues(t, 1, runs.Load())
}

func TestAPrintedConfigShowsNoSecret(t *testing.T) {
	c := hookonce.Config{Name: "calendar", Secrets: []string{"whsec_topsecret"}}
	var shown bytes.Buffer
	for _, value := range []any{c, &c, []hookonce.Config{c}, struct{ Webhooks hookonce.Config }{c}} {
		_, _ = fmt.Fprintf(&shown, "%v %+v %#v %s %q\n", value, value, value, value, value)
		slog.New(slog.NewTextHandler(&shown, nil)).Info("", "config", value)
		slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "config", value)
	}
	assert.Contains(t, shown.String(), "calendar")
	assert.NotContains(t, shown.String(), "topsecret")
}
