package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

// A scene is one test of the inbox, on an empty database.
type scene struct {
	backend
	t *testing.T
	c *servers.Connection
}

func newScene(t *testing.T, b backend) scene { return scene{b, t, b.migrated(t)} }

// playScenes runs each test on each kind of database. They share one PostgreSQL server.
func playScenes(t *testing.T, kinds []string, tests map[string]func(*testing.T, scene)) {
	t.Parallel()
	shared := newBackend(t, "postgres")
	admin, databases := shared.open(t), 0
	for name, test := range tests {
		for _, kind := range kinds {
			databases++
			database := fmt.Sprint("scene", databases)
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				if kind == "sqlite" {
					test(t, newScene(t, newBackend(t, kind)))
					return
				}
				execute(t, admin, `CREATE DATABASE `+database)
				test(t, newScene(t, backend{kind, servers.PostgresURL(shared.server.Addr, database), shared.server}))
			})
		}
	}
}

func (s scene) inbox(config inbox.Config) testInbox { return newInbox(s.t, s.c, config) }

// replica has a store and connections of its own.
func (s scene) replica(config inbox.Config) testInbox { return newInbox(s.t, s.open(s.t), config) }

func (s scene) table(name string) string { return servers.Table(s.kind, name) }

// put stores an event for each id. Their line is written as "receiver@tenant|subject", and only the receiver is required.
func (s scene) put(in testInbox, line string, ids ...string) {
	s.t.Helper()
	line, subject, _ := strings.Cut(line, "|")
	receiver, tenant, _ := strings.Cut(line, "@")
	for _, id := range ids {
		require.NoError(s.t, in.HandleDelivery(s.t.Context(), &hookonce.Delivery{
			ID: id, Type: "thing", Provider: "acme", Receiver: receiver, Tenant: tenant, Subject: subject, Body: []byte(`{}`), AckUnhandled: true,
		}))
	}
}

func (s scene) drain(in testInbox) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	require.NoError(s.t, in.Drain(ctx))
}

// expect does not wait.
func (s scene) expect(in testInbox, id string, want inbox.State) inbox.Entry {
	s.t.Helper()
	entries, err := in.Find(s.t.Context(), id)
	require.NoError(s.t, err)
	require.Len(s.t, entries, 1)
	require.Equal(s.t, want, entries[0].State, "%s: %s", id, entries[0].LastError)
	return entries[0]
}

// skipWaits ends every backoff and every lease.
func (s scene) skipWaits() {
	execute(s.t, s.c, `UPDATE `+s.table("entries")+` SET due_at = 1 WHERE due_at IS NOT NULL`)
	execute(s.t, s.c, `UPDATE `+s.table("lines")+` SET wake_at = 1 WHERE wake_at IS NOT NULL`)
}

// latch returns a channel that open closes. So does the end of the test, before its workers are stopped.
func (s scene) latch() (opened <-chan struct{}, open func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	return ctx.Done(), cancel
}

func (scene) series(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

func waitAnHour(int) time.Duration { return time.Hour }

// A runLog is a handler that notes each id, and then returns what then does. then may be nil.
type runLog struct {
	then func(context.Context, *hookonce.Delivery) error

	mu  sync.Mutex
	ids []string
}

func (l *runLog) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	l.mu.Lock()
	l.ids = append(l.ids, d.ID)
	l.mu.Unlock()
	if l.then == nil {
		return nil
	}
	return l.then(ctx, d)
}

// ran returns the ids with a prefix, in the order in which they began.
func (l *runLog) ran(prefix string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.ids), func(id string) bool { return !strings.HasPrefix(id, prefix) })
}

func (l *runLog) awaitRuns(t *testing.T, n int) {
	t.Helper()
	require.Eventually(t, func() bool { return len(l.ran("")) >= n }, time.Minute, time.Millisecond)
}

// heldUntil is a handler that ignores its context.
func heldUntil(opened <-chan struct{}) *runLog {
	return &runLog{then: func(context.Context, *hookonce.Delivery) error { <-opened; return nil }}
}

// failsFor is a handler that returns an error for some ids.
func failsFor(failures map[string]error) *runLog {
	return &runLog{then: func(_ context.Context, d *hookonce.Delivery) error { return failures[d.ID] }}
}
