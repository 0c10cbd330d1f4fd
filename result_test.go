package hookonce_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/hooktest"
)

func TestOneRecordAndOneResultPerRequest(t *testing.T) {
	rc := newRig(t, hookonce.Luma{})
	events := hookonce.NewRouter()
	hookonce.On(events, luma.GuestRegistered, func(context.Context, hookonce.Event[luma.Guest]) error { return nil })
	hookonce.On(events, "guest.updated", func(context.Context, hookonce.Event[struct {
		Email time.Time `json:"user_email"`
	}]) error {
		return nil
	})
	for i, step := range []struct {
		event   hooktest.Event
		outcome hookonce.Outcome
		status  int
		level   string
	}{
		{lumaProvider.event(), hookonce.OutcomeHandled, 204, "DEBUG"},
		{lumaProvider.event(), hookonce.OutcomeDuplicate, 204, "DEBUG"},
		{lumaProvider.event().Stale(), hookonce.OutcomeRejected, 401, "WARN"},
		{sample(hookonce.Luma{}, luma.EventCreated), hookonce.OutcomeNoHandler, 204, "WARN"},
		{sample(hookonce.Luma{}, luma.GuestUpdated), hookonce.OutcomeFailed, 500, "ERROR"},
	} {
		rc.log.Reset()
		assert.Equal(t, step.status, deliver(rc.Handle(events), step.event))
		require.Len(t, rc.results, i+1)
		assert.Equal(t, step.outcome, rc.last().Outcome)
		assert.Equal(t, step.status, rc.last().Status)
		assert.Equal(t, 1, strings.Count(rc.log.String(), "\n"))
		assert.Contains(t, rc.log.String(), "level="+step.level)
		assert.NotContains(t, rc.log.String(), "okafor")
	}
	assert.Contains(t, rc.log.String(), "code=decode_failed")
	assert.Contains(t, rc.log.String(), "/data/user_email")
}

func explode(context.Context, *hookonce.Delivery) error { panic("boom") }

func TestAPanicIsRecoveredAndReported(t *testing.T) {
	h, body := sign(t, lumeoProvider.event())
	for name, call := range map[string]func(*testing.T, *rig, hookonce.Handler){
		"Handle": func(t *testing.T, rc *rig, handler hookonce.Handler) {
			assert.Equal(t, serve(rc.Handle(handler), post(h, body)).Code, rc.last().Status)
		},
		"Receive": func(t *testing.T, rc *rig, handler hookonce.Handler) { rc.Receive(t.Context(), h, body, handler) },
		"Process": func(t *testing.T, rc *rig, handler hookonce.Handler) {
			_, err := rc.Process(t.Context(), lumeoProvider.event().Delivery(), handler)
			assert.Equal(t, rc.last().Err, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			rc := newRig(t, hookonce.Lumeo{})
			call(t, rc, hookonce.HandlerFunc(explode))
			assert.Equal(t, hookonce.OutcomePanicked, rc.last().Outcome)
			assert.Equal(t, "handler_failed", hookonce.Code(rc.last().Err))
			var panicked *hookonce.PanicError
			require.ErrorAs(t, rc.last().Err, &panicked)
			assert.Equal(t, "boom", panicked.Value)
			assert.Contains(t, string(panicked.Stack), "explode")
			assert.Regexp(t, "level=ERROR.*boom.*explode", rc.log.String())

			call(t, rc, new(counter))
			assert.Equal(t, hookonce.OutcomeHandled, rc.last().Outcome)
		})
	}
}

func TestAPanicInAStoreIsNo2xx(t *testing.T) {
	rc := newRig(t, hookonce.Lumeo{}, withHook(func(context.Context, string, string) error { panic("boom") }))
	assert.Equal(t, 500, deliver(rc.Handle(new(counter)), lumeoProvider.event()))
}

func TestOnResultOutlivesTheSender(t *testing.T) {
	type key struct{}
	ctx, hangUp := context.WithCancel(context.WithValue(t.Context(), key{}, "kept"))
	var reported context.Context
	rc := newRig(t, hookonce.Lumeo{}, func(c *hookonce.Config) {
		c.OnResult = func(ctx context.Context, _ hookonce.Result) { reported = ctx }
	})
	serve(rc.Handle(onDelivery(func(*hookonce.Delivery) { hangUp() })), lumeoProvider.event().Request("/").WithContext(ctx))
	require.NoError(t, reported.Err())
	assert.Equal(t, "kept", reported.Value(key{}))
}

func TestAHugeTypeMakesAShortLogLine(t *testing.T) {
	event := hooktest.NewEvent(hookonce.Lumeo{}, secret, []byte(`{"id":1,"type":"a:`+strings.Repeat("x", 4<<20-100)+`"}`))
	decoding := hookonce.NewRouter()
	hookonce.On(decoding, "a:*", notes[struct{}](nil, ""))
	for _, h := range []hookonce.Handler{hookonce.NewRouter(), decoding, hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
		return errors.New(d.Type)
	})} {
		rc := newRig(t, hookonce.Lumeo{})
		assert.Equal(t, 500, deliver(rc.Handle(h), event))
		assert.Less(t, rc.log.Len(), 4<<10)
	}
}

func TestAnotherDecodersErrorsPutNoValueInTheLog(t *testing.T) {
	for _, unmarshal := range []func([]byte, any) error{json.Unmarshal, func(text []byte, _ any) error { return fmt.Errorf("bad %s", text) }} {
		for _, data := range []string{`{"At":"4242"}`, `{"N":4242}`, `{"M":{"4242":true}}`} {
			events := &hookonce.Router{Unmarshal: unmarshal}
			hookonce.On(events, "t", notes[struct {
				At time.Time
				N  int8
				M  map[int8]int
			}](nil, ""))
			err := events.HandleDelivery(t.Context(), hooktest.NewDelivery(hookonce.Luma{}, []byte(`{"type":"t","data":`+data+`}`)))
			require.ErrorIs(t, err, hookonce.ErrDecodeFailed)
			assert.NotContains(t, err.Error(), "4242")
		}
	}
}
