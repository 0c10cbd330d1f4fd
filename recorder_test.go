package hookonce_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
)

// recorder notes the keys that it would write, and gives the answer that it is told to.
type recorder struct {
	hookonce.Handler
	store hookonce.Store
	state hookonce.ClaimState
	err   error
	keys  []string
}

func (r *recorder) Store() hookonce.Store { return r.store }

func (r *recorder) Record(ctx context.Context, a *hookonce.Attempt) (hookonce.ClaimState, error) {
	if r.state == hookonce.Acquired && a.Run(ctx, r.Handler) {
		r.keys = append(r.keys, a.Event.Key)
	}
	return r.state, r.err
}

func TestARecordersAnswerDecidesTheStatus(t *testing.T) {
	failing := hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error { return errors.New("no") })
	for _, c := range []struct {
		recorder recorder
		status   int
		code     string
	}{
		{recorder{state: hookonce.Acquired, Handler: new(counter)}, 204, ""},
		{recorder{state: hookonce.Acquired, Handler: failing}, 500, "handler_failed"},
		{recorder{state: hookonce.Acquired, Handler: new(counter), err: errors.New("the commit failed")}, 503, "store_unavailable"},
		{recorder{state: hookonce.Done}, 204, ""},
		{recorder{state: hookonce.Held}, 503, "in_progress"},
		{recorder{err: hookonce.ErrSignatureReused}, 409, "signature_reused"},
		{recorder{err: hookonce.ErrHandlerFailed}, 500, "handler_failed"},
		{recorder{}, 503, "store_unavailable"},
	} {
		c.recorder.store = hookonce.NewMemoryStore()
		endpoint := newRig(t, hookonce.Lumeo{}, withStore(c.recorder.store)).Handle(hookonce.ByReceiver{"test": &c.recorder})
		requireAnswer(t, serve(endpoint, payment("p").Request("/")), c.status, c.code)
	}
}

func TestARecorderOfAnotherStoreIsRefused(t *testing.T) {
	other := &recorder{store: hookonce.NewMemoryStore(), state: hookonce.Done}
	rc := newRig(t, hookonce.Lumeo{})
	for _, h := range []hookonce.Handler{other, hookonce.ByReceiver{"test": other}} {
		requirePanic(t, "give both the same store", func() { rc.Handle(h) })
		_, err := rc.Process(t.Context(), payment("p").Delivery(), h)
		require.ErrorContains(t, err, "give both the same store")
	}
}

type guardedRecorder struct{ hookonce.Recorder }

func (guardedRecorder) HandleDelivery(context.Context, *hookonce.Delivery) error {
	return errors.New("the guard ran")
}

func TestATypeThatEmbedsARecorderIsNotBypassed(t *testing.T) {
	inner := &recorder{Handler: new(counter), store: hookonce.NewMemoryStore(), state: hookonce.Acquired}
	rc, guarded := newRig(t, hookonce.Lumeo{}, withStore(inner.store)), guardedRecorder{inner}
	for _, h := range []hookonce.Handler{guarded, &guarded, struct{ *guardedRecorder }{&guarded}, hookonce.ByReceiver{"test": guarded}} {
		assert.Equal(t, 500, deliver(rc.Handle(h), payment("p")))
		require.ErrorContains(t, rc.last().Err, "the guard ran")
	}
	assert.Equal(t, 204, deliver(rc.Handle(inner), payment("p")))
	assert.Equal(t, []string{"test/lumeo/evt_1"}, inner.keys)
}

// doneStore calls every event done, but only in ClaimSigned.
type doneStore struct{ hookonce.Store }

func (*doneStore) ClaimSigned(context.Context, hookonce.Record, hookonce.Record) (hookonce.ClaimState, error) {
	return hookonce.Done, nil
}

type busyStore struct{ doneStore }

func (*busyStore) Claim(context.Context, string, string, time.Duration) (hookonce.ClaimState, error) {
	return hookonce.Held, nil
}

func TestATypeThatEmbedsAStoreIsNotBypassed(t *testing.T) {
	inner := doneStore{hookonce.NewMemoryStore()}
	for store, want := range map[hookonce.Store]hookonce.Outcome{&inner: hookonce.OutcomeDuplicate, &busyStore{inner}: hookonce.OutcomeInProgress} {
		outcome, _ := newRig(t, hookonce.Lumeo{}, withStore(store)).Process(t.Context(), payment("p").Delivery(), new(counter))
		assert.Equal(t, want, outcome)
	}
}
