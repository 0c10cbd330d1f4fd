package integration

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

var (
	crashEvents = flag.Int("crash.events", 0, "events in each crash run; with 0, the slow crash tests are skipped")
	crashSeed   = flag.Uint64("crash.seed", 1, "seed of the kills, the duplicates and the choice of replica")
)

func slow(t *testing.T) {
	if *crashEvents == 0 {
		t.Skip("run by make crash")
	}
}

func TestCrashes(t *testing.T) {
	slow(t)
	t.Run("plain", func(t *testing.T) {
		eachBackend(t, []string{"postgres", "sqlite", "redis"}, func(t *testing.T, b backend) { crashRun(t, b, "file") })
	})
	t.Run("CompleteTx", func(t *testing.T) {
		eachBackend(t, sqlKinds, func(t *testing.T, b backend) { crashRun(t, b, "tx") })
	})
	t.Run("InTx", func(t *testing.T) {
		eachBackend(t, txKinds, func(t *testing.T, b backend) { crashRun(t, b, "InTx") })
	})
	t.Run("inbox", func(t *testing.T) {
		eachBackend(t, append([]string{"pgbouncer"}, txKinds...), func(t *testing.T, b backend) { crashRun(t, b, "inbox") })
	})
}

// A crashSender sends events as the providers do, each to a replica picked by chance.
type crashSender struct {
	replicas []*replica
	client   http.Client
	acked    []atomic.Bool
	finished atomic.Int64
	failures atomic.Int64
}

func (s *crashSender) attempt(i int, r *replica) bool {
	p := providers[i%len(providers)]
	response, err := s.client.Do(numbered(p, i).Request(r.url + p.name))
	if err == nil {
		_ = response.Body.Close()
	}
	if err != nil || response.StatusCode/100 != 2 {
		s.failures.Add(1)
		return false
	}
	s.acked[i].Store(true)
	return true
}

func (s *crashSender) send(i int) {
	defer s.finished.Add(1)
	random := rand.New(rand.NewPCG(*crashSeed, uint64(i)))
	var copies sync.WaitGroup
	defer copies.Wait()
	rules, _ := providers[i%len(providers)].scheme.Rules()
	for _, wait := range append([]time.Duration{0}, rules.RetryWaits...) {
		if wait > 10*time.Minute {
			return // Lumeo's later retries would outlast the test
		}
		time.Sleep(wait / speedUp)
		if random.IntN(3) == 0 {
			other := s.replicas[random.IntN(2)]
			copies.Go(func() { s.attempt(i, other) })
		}
		if s.attempt(i, s.replicas[random.IntN(2)]) {
			return
		}
	}
}

func crashRun(t *testing.T, b backend, mode string) {
	total, effectsFile := *crashEvents, filepath.Join(t.TempDir(), "effects")
	if mode == "inbox" {
		orderedInbox(t, b)
	}
	b.migrated(t)
	began := time.Now()
	s := &crashSender{
		replicas: []*replica{startReplica(t, b, mode, effectsFile), startReplica(t, b, mode, effectsFile)},
		client:   http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 64}},
		acked:    make([]atomic.Bool, total),
	}
	defer s.client.CloseIdleConnections()
	var next atomic.Int64
	var senders sync.WaitGroup
	for range 32 {
		senders.Go(func() {
			for i := int(next.Add(1) - 1); i < total; i = int(next.Add(1) - 1) {
				s.send(i)
			}
		})
	}

	random, kills, restarted := rand.New(rand.NewPCG(*crashSeed, 1<<63)), 0, b.server == nil
	for due := 10; due < total; due += 10 + random.IntN(40) {
		for s.finished.Load() < int64(due) {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
		s.replicas[random.IntN(2)].restart(t)
		kills++
		if !restarted && due >= total/2 {
			b.server.Crash()
			require.NoError(t, b.server.Start())
			restarted = true
		}
	}
	senders.Wait()

	c := b.open(t)
	awaitWorkers := func() {
		if mode == "inbox" { // this waits for the leases of killed workers to end
			requireAllHandledInOrder(t, b, c)
		}
	}
	if mode == "inbox" {
		time.Sleep(time.Until(began.Add(2 * 7 * time.Minute / speedUp))) // twice as long as Luma retries
		require.NoError(t, os.WriteFile(effectsFile, nil, 0o600))
	}
	awaitWorkers()
	effects, acked := readEffects(t, c, mode, effectsFile), 0
	for i := range total {
		if s.acked[i].Load() {
			acked++
			require.Positive(t, effects[eventID(i)], "%s got a 2xx and is missing", eventID(i))
		}
	}
	require.Positive(t, s.failures.Load(), "no kill hit a request")
	require.Greater(t, acked, total/2)

	// What ran out of retries must still be open, and what was acknowledged must not run again.
	for i := range total {
		if !s.acked[i].Load() || mode != "file" {
			require.Eventually(t, func() bool { return s.attempt(i, s.replicas[i%2]) }, time.Minute, time.Millisecond)
		}
	}
	awaitWorkers()
	effects, repeated := readEffects(t, c, mode, effectsFile), 0
	for _, times := range effects {
		repeated += min(times-1, 1)
	}
	assert.Len(t, effects, total)
	if mode != "file" {
		assert.Zero(t, repeated)
	}
	t.Logf("seed %d: %d events, %d kills, %d failed attempts, %d acknowledged within their retries, %d had their effect more than once",
		*crashSeed, total, kills, s.failures.Load(), acked, repeated)
}

// orderedInbox makes an inbox, and a table "effects" that numbers its rows as they are written.
func orderedInbox(t *testing.T, b backend) {
	c, serial := b.open(t), "bigserial"
	if b.kind == "sqlite" {
		serial = "INTEGER"
	}
	execute(t, c, `CREATE TABLE effects (n `+serial+` PRIMARY KEY, id TEXT)`)
	newInbox(t, c, inbox.Config{})
}

func requireAllHandledInOrder(t *testing.T, b backend, c *servers.Connection) {
	entries := servers.Table(b.kind, "entries")
	require.EventuallyWithT(t, func(stuck *assert.CollectT) {
		assert.Zero(stuck, count(t, c, entries+` WHERE state <> 'handled'`), "entries")
		assert.Zero(stuck, count(t, c, servers.Table(b.kind, "lines")), "lines")
	}, 90*time.Second, 100*time.Millisecond)
	pairs := `(SELECT e.id, lag(e.id) OVER (PARTITION BY subject ORDER BY n) AS earlier FROM effects JOIN ` + entries + ` e ON event_id = effects.id) pairs`
	require.Greater(t, count(t, c, pairs+` WHERE earlier IS NOT NULL`), count(t, c, entries)/2, "most entries follow another of their subject")
	require.Zero(t, count(t, c, pairs+` WHERE earlier >= id`), "doubled or out of order")
	require.Equal(t, count(t, c, entries), count(t, c, "effects"))
}

func TestAFrozenReplicaHoldsUpNoOther(t *testing.T) {
	t.Parallel() // it mostly waits for leases to end
	eachBackend(t, postgresKinds, func(t *testing.T, b backend) {
		t.Parallel()
		orderedInbox(t, b)
		frozen := startReplica(t, b, "inbox that freezes", os.DevNull)
		const most = 100_000
		s := &crashSender{client: http.Client{Timeout: 5 * time.Second}, acked: make([]atomic.Bool, 2*most)}
		var next atomic.Int64
		var senders sync.WaitGroup
		for range 16 { // so that it freezes in the middle of its intake too
			senders.Go(func() {
				for i := int(next.Add(1)); i < most && s.attempt(i, frozen); {
					i = int(next.Add(1))
				}
			})
		}
		var status syscall.WaitStatus
		require.Eventually(t, func() bool {
			pid, _ := syscall.Wait4(frozen.cmd.Process.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
			return pid > 0 && status.Stopped()
		}, time.Minute, 10*time.Millisecond)

		// The first of these share a subject with the last that the frozen replica got.
		other, first := startReplica(t, b, "inbox", os.DevNull), int(next.Add(50))-49
		atOnce(50, func(i int) { assert.True(t, s.attempt(first+i, other), eventID(first+i)) })
		senders.Wait()
		c := b.open(t)
		requireAllHandledInOrder(t, b, c)
		effects := readEffects(t, c, "inbox", "")
		for i := range first + 50 {
			if s.acked[i].Load() || i == freezingEvent {
				assert.Equal(t, 1, effects[eventID(i)], eventID(i))
			}
		}
	})
}

func readEffects(t *testing.T, c *servers.Connection, mode, file string) map[string]int {
	var ids []byte
	var err error
	if mode != "file" {
		err = c.DB.QueryRow(`SELECT string_agg(id, ' ') FROM effects`).Scan(&ids)
	} else {
		ids, err = os.ReadFile(file)
	}
	require.NoError(t, err)
	effects := map[string]int{}
	for id := range strings.FieldsSeq(string(ids)) {
		effects[id]++
	}
	return effects
}

// This one runs in real time, with default settings, and so takes 40 s.
func TestAKilledAttemptLeavesTheEventOpenInTimeForARetry(t *testing.T) {
	slow(t)
	var waits []func()
	for _, kind := range []string{"postgres", "sqlite", "redis"} {
		b := newBackend(t, kind)
		c := b.migrated(t)
		for _, p := range providers[1:] {
			event, killed := sample(p.scheme, p.topic), time.Now()
			_, err := http.DefaultClient.Do(event.Request(startReplica(t, b, "die", "").url + p.name)) //nolint:bodyclose // there is no response
			require.Error(t, err)

			var runs counter
			handler := newReceiver(t, p.scheme, c.Store).Handle(&runs)
			require.Equal(t, hookonce.Code(hookonce.ErrInProgress), serve(handler, event).Body.String())
			waits = append(waits, func() {
				// Luma's first retry of three comes at 60 s, and Lumeus's fifth of seven at 62 s.
				require.Eventually(t, func() bool { return serve(handler, event).Code == 204 }, time.Minute-time.Since(killed), 200*time.Millisecond)
				assert.EqualValues(t, 1, runs.Load())
			})
		}
	}
	for _, wait := range waits {
		wait()
	}
}

func TestAKilledInTxLeavesNothingToWaitOut(t *testing.T) {
	eachBackend(t, txKinds, func(t *testing.T, b backend) {
		c := b.migrated(t)
		_, err := http.DefaultClient.Do(guest().Request(startReplica(t, b, "die InTx", "").url + "luma")) //nolint:bodyclose // there is no response
		require.Error(t, err)
		handler := newReceiver(t, hookonce.Luma{}, c.Store).Handle(effectInTx(c, nil))
		require.Eventually(t, func() bool { return serve(handler, guest()).Code == 204 }, 10*time.Second, 10*time.Millisecond)
		assert.Equal(t, 1, count(t, c, "effects"))
	})
}
