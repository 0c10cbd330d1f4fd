package integration

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/integration/servers"
	"github.com/hookonce/hookonce/store/redisstore"
	"github.com/hookonce/hookonce/store/storetest"
)

func TestConformance(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, allKinds, func(t *testing.T, b backend) {
		require.NoError(t, storetest.Check(t.Context(), b.migrated(t).Store))
	})
}

func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel() // it mostly waits
	b := newBackend(t, "pgbouncer")
	for _, b.kind = range postgresKinds {
		migrateAtOnce(t, b)
		c := b.migrated(t)
		execute(t, c, `TRUNCATE effects, hookonce_records`)
		require.NoError(t, storetest.Check(t.Context(), c.Store))
		rc := newReceiver(t, hookonce.Luma{}, c.Store)
		atOnce(40, func(i int) {
			assert.Equal(t, 204, serve(rc.Handle(effectInTx(c, nil)), numbered(lumaProvider, i)).Code)
			assert.Equal(t, 204, serve(rc.Handle(effectOnce(c, nil)), numbered(lumaProvider, i)).Code)
			assert.Equal(t, 204, serve(rc.Handle(new(counter)), numbered(lumaProvider, 100+i)).Code)
		})
		assert.Equal(t, 40, count(t, c, "effects"))
	}
}

func TestRedisCluster(t *testing.T) {
	t.Parallel() // it mostly waits
	var nodes []*redis.Client
	var addrs []string
	for _, slots := range [][2]int{{0, 5000}, {5001, 10000}, {10001, 16383}} {
		bus, err := servers.FreePort()
		require.NoError(t, err)
		s := started(t)(servers.Redis("--cluster-enabled", "yes", "--cluster-port", bus))
		node := backend{kind: "redis", source: s.Addr}.open(t).Redis
		require.NoError(t, node.ClusterAddSlotsRange(t.Context(), slots[0], slots[1]).Err())
		host, port, _ := net.SplitHostPort(s.Addr)
		for _, earlier := range nodes {
			require.NoError(t, earlier.Do(t.Context(), "CLUSTER", "MEET", host, port, bus).Err())
		}
		nodes, addrs = append(nodes, node), append(addrs, s.Addr)
	}
	for _, node := range nodes {
		require.Eventually(t, func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") }, time.Minute, 50*time.Millisecond)
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ContextTimeoutEnabled: true})
	defer cluster.Close()
	require.NoError(t, storetest.Check(t.Context(), redisstore.New(cluster.Eval)))
	for _, node := range nodes {
		assert.Positive(t, node.DBSize(t.Context()).Val())
	}
}

func TestRedisSurvivesScriptFlush(t *testing.T) {
	c := newBackend(t, "redis").open(t)
	runs := 0
	handler := newReceiver(t, hookonce.Luma{}, c.Store).Handle(hookonce.HandlerFunc(func(ctx context.Context, _ *hookonce.Delivery) error {
		runs++
		return c.Redis.ScriptFlush(ctx).Err()
	}))
	for range 2 {
		assert.Equal(t, 204, serve(handler, guest()).Code)
	}
	assert.Equal(t, 1, runs)
}

func TestAwkwardIDsStayDistinct(t *testing.T) {
	eachBackend(t, allKinds, func(t *testing.T, b backend) {
		ids := []string{`a`, `A`, `a'`, `a"`, `a%`, `a_`, `a:b`, `a/b`, `{a}`, `{a}b`, `é`, "e\u0301", `山🙂`, `'); DROP TABLE effects; --`, strings.Repeat("é", 256)}
		var runs counter
		handler := newReceiver(t, hookonce.Lumeo{}, b.migrated(t).Store).Handle(&runs)
		for _, id := range append(ids, ids...) {
			require.Equal(t, 204, serve(handler, payout().WithID(id)).Code)
		}
		assert.EqualValues(t, len(ids), runs.Load())
	})
}

func TestFiftyCopiesAcrossReplicas(t *testing.T) {
	eachBackend(t, allKinds, func(t *testing.T, b backend) {
		var runs counter
		var wg sync.WaitGroup
		replicas := []*hookonce.Receiver{newReceiver(t, hookonce.Luma{}, b.migrated(t).Store), newReceiver(t, hookonce.Luma{}, b.open(t).Store)}
		for i := range 50 {
			wg.Go(func() {
				assert.Contains(t, []string{"", "in_progress"}, serve(replicas[i%2].Handle(&runs), guest()).Body.String())
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, runs.Load())
	})
}

// requireOutage checks Luma's view of an outage, and of the retry after mend.
func requireOutage(t *testing.T, store hookonce.Store, fail, mend func()) {
	var runs counter
	rc := newReceiver(t, hookonce.Luma{}, store)
	handler := rc.Handle(&runs)
	handlers := []http.Handler{handler, handler}
	if records, ok := store.(servers.SQLStore); ok {
		handlers = append(handlers, rc.Handle(records.InTx(&runs)))
	}
	event := guest()
	require.Equal(t, 204, serve(handler, event.Twin()).Code)

	fail()
	atOnce(len(handlers), func(i int) { // on a pooled connection, and on new ones
		began := time.Now()
		w := serve(handlers[i], event)
		assert.Less(t, time.Since(began), 5*time.Second)
		assert.Equal(t, 503, w.Code)
		assert.Equal(t, "store_unavailable", w.Body.String())
	})
	assert.EqualValues(t, 1, runs.Load())

	mend()
	require.Eventually(t, func() bool { return serve(handler, event).Code == 204 }, 30*time.Second, 100*time.Millisecond)
	assert.EqualValues(t, 2, runs.Load())
}

func TestAStoreThatIsDown(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, []string{"postgres", "pgx", "redis"}, func(t *testing.T, b backend) {
		requireOutage(t, b.migrated(t).Store, b.server.Crash, func() { require.NoError(t, b.server.Start()) })
	})
}

// muteWriter drops what it is given while mute is set.
type muteWriter struct {
	io.Writer
	mute *atomic.Bool
}

func (w muteWriter) Write(p []byte) (int, error) {
	if w.mute.Load() {
		return len(p), nil
	}
	return w.Writer.Write(p)
}

// relay forwards connections to addr, but for what clients say while mute is set.
func relay(t *testing.T, addr string, mute *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				// pgx waits 15 seconds for a connection whose goodbye was muted.
				context.AfterFunc(t.Context(), func() { _ = client.Close() })
				if server, err := net.Dial("tcp", addr); err == nil {
					defer server.Close()
					go func() { _, _ = io.Copy(client, server) }()
					_, _ = io.Copy(muteWriter{server, mute}, client)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestAStoreThatNeverAnswers(t *testing.T) {
	t.Parallel() // it mostly waits
	eachBackend(t, append([]string{"mattn"}, allKinds...), func(t *testing.T, b backend) {
		t.Parallel()
		if b.server == nil { // SQLite hangs when somebody keeps the write lock
			c := b.migrated(t)
			writer, err := b.open(t).DB.Conn(t.Context())
			require.NoError(t, err)
			defer writer.Close()
			run := func(statement string) func() {
				return func() {
					_, err := writer.ExecContext(t.Context(), statement)
					require.NoError(t, err)
				}
			}
			requireOutage(t, c.Store, run("BEGIN IMMEDIATE"), run("ROLLBACK"))
			return
		}
		var mute atomic.Bool
		b.source = strings.Replace(b.source, b.server.Addr, relay(t, b.server.Addr, &mute), 1)
		requireOutage(t, b.migrated(t).Store, func() { mute.Store(true) }, func() { mute.Store(false) })
	})
}
