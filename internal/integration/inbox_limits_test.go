package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
)

func TestOneHungEventTakesOnePgxConnection(t *testing.T) {
	t.Parallel() // it mostly waits
	s := newScene(t, newBackend(t, "pgx"))
	s.c = s.pooled(t, 4) // so the half is two connections
	opened, open := s.latch()
	log := &runLog{then: func(_ context.Context, d *hookonce.Delivery) error {
		if d.Tenant == "hangs" {
			<-opened
		}
		return nil
	}}
	in := s.inbox(inbox.Config{Timeout: 200 * time.Millisecond, Handler: s.c.Records.InTx(log)})
	s.put(in, "shop@hangs", "hung")
	s.drain(in)
	s.skipWaits()
	s.put(in, "shop", "good")
	s.drain(in)
	s.expect(in, "good", inbox.Handled)
	assert.Equal(t, 1, s.expect(in, "hung", inbox.Retrying).Attempts)
	assert.Len(t, log.ran("hung"), 1)

	s.put(in, "shop@hangs", "another")
	require.ErrorContains(t, in.Drain(t.Context()), "handlers that hang")
	open()
	in.run()
	for _, id := range []string{"hung", "another"} {
		in.await(id, inbox.Handled)
	}
}

func TestInboxesInTwoSchemasEachRunAnEvent(t *testing.T) {
	s := newScene(t, newBackend(t, "postgres"))
	var audit testInbox
	for _, schema := range []string{"", "audit"} {
		audit = s.inbox(inbox.Config{Schema: schema, Handler: effectInTx(s.c, nil)})
		s.put(audit, "shop", "1")
		s.drain(audit)
	}
	assert.Equal(t, 2, count(t, s.c, "effects"))
	require.NoError(t, audit.Rerun(t.Context(), "shop/acme/1"))
	s.drain(audit)
	assert.Equal(t, 3, count(t, s.c, "effects"))
}

func TestAnEntryThatCannotStartKeepsItsPlaceAndItsAttempts(t *testing.T) {
	t.Parallel() // it mostly waits
	s := newScene(t, newBackend(t, "postgres"))
	log := new(runLog)
	in := s.inbox(inbox.Config{MaxAttempts: 1, Timeout: 8 * time.Second, Handler: hookonce.ByReceiver{"shop": hookonce.ByReceiver{"shop": s.c.Records.InTx(log)}}})
	s.put(in, "shop|s", "1", "2")
	lock, err := s.c.DB.Begin()
	require.NoError(t, err)
	_, err = lock.Exec(`LOCK hookonce_records IN SHARE MODE`)
	require.NoError(t, err)
	in.run()
	in.await("1", inbox.Running)
	assert.Zero(t, in.await("1", inbox.Queued).Attempts)
	require.NoError(t, lock.Rollback())
	in.await("2", inbox.Handled)
	assert.Equal(t, []string{"1", "2"}, log.ran(""))
}

func TestSlowFailureHooksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, newBackend(t, "sqlite"))
		var calls atomic.Int64
		in := s.inbox(inbox.Config{MaxAttempts: 1, Handler: hookonce.ByReceiver{}, OnFailed: func(context.Context, inbox.Entry) {
			calls.Add(1)
			time.Sleep(30 * time.Second)
		}})
		s.put(in, "shop", s.series("", 200)...)
		in.run()
		time.Sleep(20 * time.Second)
		assert.InDelta(t, 105, calls.Load(), 5)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 200, calls.Load())
	})
}
