package main

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

// Each side checks its own answers as it runs.
func TestThePartsThatNeedNoDatabaseRun(t *testing.T) {
	var out strings.Builder
	b := &bench{out: &out, rounds: 1, maxRequests: 2}
	for _, part := range []func(){b.verify, b.middleware, b.senders, b.tenants, b.refusals, b.loopback, b.calls} {
		out.Reset()
		require.NotPanics(t, part)
		assert.Contains(t, out.String(), "×")
	}
}

func TestEventsForADatabaseShareASubjectOnlyWhenAsked(t *testing.T) {
	for _, p := range providers {
		for want, events := range map[int][]request{5: p.newEvents(5), 1: p.relatedEvents(5)} {
			subjects := map[string]bool{}
			h := p.receiver().Handle(hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
				subjects[d.Subject] = true
				return nil
			}))
			serving(events, 204, func() http.Handler { return h })()()
			assert.Len(t, subjects, want, p.name)
		}
	}
}

func TestEveryTimedRequestIsANewEvent(t *testing.T) {
	b := &bench{maxRequests: 50}
	for _, p := range providers {
		for _, size := range append([]int{sampleSize}, sizes...) {
			outcomes := map[hookonce.Outcome]int{}
			config := p.config(hookonce.NewMemoryStore())
			config.OnResult = func(_ context.Context, r hookonce.Result) { outcomes[r.Outcome]++ }
			h := must(hookonce.NewReceiver(config)).Handle(router(nil))
			serving(b.requests(p, size, false, hooktest.Secret), 204, func() http.Handler { return h })()()
			assert.Equal(t, map[hookonce.Outcome]int{hookonce.OutcomeHandled: 50}, outcomes, "%s %d", p.name, size)
		}
	}
}
