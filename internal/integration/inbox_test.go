package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

type testInbox struct {
	*inbox.Inbox
	t *testing.T
}

func newInbox(t *testing.T, c *servers.Connection, config inbox.Config) testInbox {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Backoff == nil {
		config.Backoff = func(int) time.Duration { return 0 }
	}
	in, err := c.Inbox(config)
	require.NoError(t, err)
	require.NoError(t, in.Migrate(t.Context()))
	return testInbox{in, t}
}

// run returns the function that stops the workers and waits for them.
func (in testInbox) run() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(in.t, in.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	in.t.Cleanup(stop)
	return stop
}

func (in testInbox) await(id string, want inbox.State) (entry inbox.Entry) {
	in.t.Helper()
	require.EventuallyWithT(in.t, func(t *assert.CollectT) {
		entries, err := in.Find(in.t.Context(), id)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		require.Equal(t, want, entries[0].State, entries[0].LastError)
		entry = entries[0]
	}, time.Minute, 10*time.Millisecond)
	return entry
}

func (in testInbox) ids(f inbox.Filter) (ids []string) {
	for entry, err := range in.List(in.t.Context(), f) {
		require.NoError(in.t, err)
		ids = append(ids, entry.Delivery.ID)
	}
	return ids
}

func TestTheLifeOfAnEntry(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		var failure atomic.Pointer[error]
		var attempts atomic.Int64
		in := newInbox(t, c, inbox.Config{
			Handler: effectInTx(c, func(context.Context) error { return *failure.Load() }), MaxAttempts: 2,
			OnResult: func(context.Context, hookonce.Result) { attempts.Add(1) },
		})
		body := []byte(`{"id":"1", "type":"\u0000\ud800","data":"\u0000 \ud800 ` + "\xff" + `"}`)
		rc, event := newReceiver(t, hookonce.Lumeo{}, c.Store), hooktest.NewEvent(hookonce.Lumeo{}, hooktest.Secret, body)
		assert.Equal(t, hookonce.OutcomeHandled, receive(t, rc, event, in.Inbox).Outcome)
		assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, event, in.Inbox).Outcome)
		entry := in.await("1", inbox.Queued)
		assert.Equal(t, "test/lumeo/1", entry.Key)
		assert.Equal(t, body, entry.Delivery.Body)
		assert.WithinDuration(t, time.Now(), entry.ReceivedAt, time.Minute)
		assert.WithinDuration(t, time.Now(), entry.NextAttemptAt, time.Minute)

		failure.Store(new(errDown))
		in.run()
		in.await("1", inbox.Failed)
		for _, step := range []struct {
			failure  error
			state    inbox.State
			attempts int
			text     string
		}{
			{errors.New("a\x00\xffb"), inbox.Failed, 2, "hookonce: handler_failed: a\ufffd\ufffdb"},
			{fmt.Errorf("wrapped: %w", inbox.Permanent(errDown)), inbox.Failed, 1, "wrapped: down"},
			{hookonce.ErrNoHandler, inbox.Failed, 2, "no_handler"}, // since this is Lumeo
			{inbox.Permanent(nil), inbox.Handled, 1, ""},
		} {
			require.ErrorIs(t, in.Rerun(t.Context(), entry.Key), inbox.ErrWrongState)
			failure.Store(&step.failure)
			attempts.Store(0)
			require.NoError(t, in.Retry(t.Context(), entry.Key))
			entry = in.await("1", step.state)
			assert.Equal(t, step.attempts, entry.Attempts)
			assert.EqualValues(t, step.attempts, attempts.Load())
			assert.Contains(t, entry.LastError, step.text)
		}
		assert.Equal(t, 1, count(t, c, "effects"))

		require.ErrorIs(t, in.Retry(t.Context(), entry.Key), inbox.ErrWrongState)
		require.NoError(t, in.Rerun(t.Context(), entry.Key))
		in.await("1", inbox.Handled)
		assert.Equal(t, 2, count(t, c, "effects"))

		require.NoError(t, in.Delete(t.Context(), entry.Key))
		for _, key := range []string{entry.Key, "", "1", "a/b/\x00"} {
			require.ErrorIs(t, in.Retry(t.Context(), key), inbox.ErrNotFound)
		}
		assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, event, in.Inbox).Outcome)
	})
}

func TestListAndStats(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		in := newInbox(t, c, inbox.Config{Backoff: func(int) time.Duration { return time.Hour }, Handler: hookonce.NewRouter()})
		atOnce(240, func(i int) {
			p := providers[i/2%2]
			assert.Contains(t, []string{"", "in_progress"}, hookonce.Code(receive(t, newReceiver(t, p.scheme, c.Store), numbered(p, i/2), in.Inbox).Err))
		})
		assert.Len(t, in.ids(inbox.Filter{State: inbox.Queued}), 120)
		in.run()
		require.Eventually(t, func() bool {
			stats, err := in.Stats(t.Context())
			return assert.NoError(t, err) && stats.Counts[inbox.Retrying] == 60 && stats.Counts[inbox.Unhandled] == 60 && !stats.OldestWaiting.IsZero()
		}, time.Minute, 10*time.Millisecond)
		assert.WithinDuration(t, time.Now().Add(time.Hour), in.await(eventID(0), inbox.Retrying).NextAttemptAt, time.Minute)

		soon := time.Now().Add(time.Minute).In(time.FixedZone("", -5*3600))
		for f, want := range map[inbox.Filter]int{
			{}: 120, {State: " Unhandled"}: 60, {State: inbox.Handled}: 0, {Type: "payout.settled"}: 60, {Type: "' OR ''='"}: 0,
			{Receiver: "test", Until: soon}: 120, {Receiver: "other"}: 0, {Since: soon}: 0,
		} {
			assert.Len(t, in.ids(f), want, "%+v", f)
		}
		require.NoError(t, in.Retry(t.Context(), in.await(eventID(1), inbox.Unhandled).Key))
	})
}

// loggedInbox embeds an inbox and overrides its method.
type loggedInbox struct {
	*inbox.Inbox
	after func() error
}

func (l loggedInbox) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	return errors.Join(l.Inbox.HandleDelivery(ctx, d), l.after())
}

func TestWaysIntoTheInbox(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		in, scheme := newInbox(t, c, inbox.Config{}), hookonce.Lumeus{Network: "testnet"}
		rc, event := newReceiver(t, scheme, c.Store), sample(scheme, "transfer")

		assert.Equal(t, 500, receive(t, rc, event.WithID("decorated"), loggedInbox{in.Inbox, func() error { return errDown }}).Status)
		assert.Equal(t, 204, receive(t, rc, event.WithID("decorated"), loggedInbox{in.Inbox, func() error { return nil }}).Status)
		in.await("decorated", inbox.Queued)

		d, err := scheme.UnverifiedDelivery(hooktest.Sample(scheme, "transfer"))
		require.NoError(t, err)
		_, err = rc.Process(t.Context(), d, in.Inbox)
		require.NoError(t, err)
		assert.Equal(t, hookonce.OutcomeDuplicate, receive(t, rc, event, in.Inbox).Outcome)
		in.await(d.ID, inbox.Queued)

		luma, signed := newReceiver(t, hookonce.Luma{}, c.Store), guest().At(time.Now())
		assert.Equal(t, 204, receive(t, luma, signed, in.Inbox).Status)
		assert.Equal(t, 409, receive(t, luma, signed.WithID("replayed"), in.Inbox).Status)
		require.ErrorContains(t, receive(t, newReceiver(t, scheme, hookonce.NewMemoryStore()), event, in.Inbox).Err, "the same store")

		execute(t, c, `ALTER TABLE `+servers.Table(b.kind, "lines")+` RENAME TO gone`)
		assert.Equal(t, 503, receive(t, rc, event.WithID("lost"), in.Inbox).Status)
		assert.Zero(t, count(t, c, `hookonce_records WHERE key LIKE '%/lost'`), "the record must not commit without its entry")
	})
}

func TestEachTestDeliveryGetsOneEntry(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		in, settings := newInbox(t, c, inbox.Config{}), config(hookonce.Lumeus{Network: "testnet"}, c.Store)
		settings.HandleTests = true
		rc, err := hookonce.NewReceiver(settings)
		require.NoError(t, err)
		for _, id := range []string{"a", "b", "a"} {
			assert.Equal(t, 204, receive(t, rc, sample(settings.Scheme, "webhook.test").WithID(id), in.Inbox).Status)
		}
		assert.Equal(t, []string{"b", "a"}, in.ids(inbox.Filter{}))
	})
}

func TestBusyWorkersNeverStarveIntake(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.pooled(t, 4)
		entered, release := make(chan struct{}, 100), make(chan struct{})
		in := newInbox(t, c, inbox.Config{Workers: 50, Handler: effectInTx(c, func(ctx context.Context) error {
			entered <- struct{}{}
			select {
			case <-release:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})})
		rc := newReceiver(t, hookonce.Luma{}, c.Store)
		send := func(i int) { assert.Equal(t, 204, receive(t, rc, numbered(lumaProvider, i), in.Inbox).Status) }
		atOnce(20, send)
		stop := in.run()
		<-entered
		atOnce(20, func(i int) { send(20 + i) })

		if b.kind == "sqlite" { // the first handler has run out of time
			<-entered
		}
		time.AfterFunc(100*time.Millisecond, func() { close(release) })
		stop()
		assert.Empty(t, in.ids(inbox.Filter{State: inbox.Running}))
		assert.Len(t, in.ids(inbox.Filter{State: inbox.Handled}), count(t, c, "effects"))
		assert.Positive(t, count(t, c, "effects"), "running handlers finish")
	})
}

func TestTenReplicasMigrateAndWork(t *testing.T) {
	eachBackend(t, append([]string{"pgbouncer"}, txKinds...), func(t *testing.T, b backend) {
		inboxes := make([]testInbox, 10)
		atOnce(len(inboxes), func(i int) {
			c := b.open(t)
			inboxes[i] = newInbox(t, c, inbox.Config{Workers: 1, Handler: effectInTx(c, nil)})
		})
		c := b.migrated(t)
		in := newInbox(t, c, inbox.Config{})
		for _, replica := range inboxes[:map[bool]int{true: 1, false: 3}[b.kind == "sqlite"]] {
			replica.run()
		}
		rc := newReceiver(t, hookonce.Luma{}, c.Store)
		atOnce(50, func(i int) { assert.NoError(t, receive(t, rc, numbered(lumaProvider, i), in.Inbox).Err) })
		require.Eventually(t, func() bool { return len(in.ids(inbox.Filter{State: inbox.Handled})) == 50 }, time.Minute, 20*time.Millisecond)
		assert.Equal(t, 50, count(t, c, "effects"))
	})
}

func TestAnInboxThatIsNotReady(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.open(t)
		in, err := c.Inbox(inbox.Config{Handler: new(counter), Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		require.ErrorContains(t, in.Run(t.Context()), "call Migrate")
		_, err = in.Find(t.Context(), "1")
		require.ErrorContains(t, err, "call Migrate")
		require.NoError(t, in.Migrate(t.Context()))
		execute(t, c, `INSERT INTO `+servers.Table(b.kind, "inbox")+` VALUES (3)`)
		require.ErrorContains(t, in.Migrate(t.Context()), "has version 3")
	})
}
