package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

const (
	claimTTL  = 40 * time.Second
	retention = 30 * 24 * time.Hour
	// eventsPerPass spans several of sqlstore's sweeps.
	eventsPerPass = 512
)

var durableKinds = []string{"postgres", "sqlite", "redis"}

// open returns a new, empty store with the settings that the docs give.
func open(kind string) (c *servers.Connection, stop func()) {
	dir := must(os.MkdirTemp("", "hookonce-bench"))
	source, server, err := servers.NewDatabase(kind, dir)
	check(err)
	c = must(servers.Open(kind, source))
	if c.Records != nil {
		check(c.Records.Migrate(context.Background()))
	}
	return c, func() {
		check(c.Close())
		if server != nil {
			server.Close()
		}
		check(os.RemoveAll(dir))
	}
}

// An event is a claim and then a complete, of a new key.
type event func(ctx context.Context, key, owner string)

func through(store hookonce.Store) event {
	return func(ctx context.Context, key, owner string) {
		expect(must(store.Claim(ctx, key, owner, claimTTL)), hookonce.Acquired)
		check(store.Complete(ctx, key, retention))
	}
}

func (e event) by(callers int) side {
	return func() func() {
		return func() {
			share(eventsPerPass, callers, func(int, int) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				defer cancel()
				e(ctx, "bench/lumeo/"+strings.ToLower(rand.Text()), rand.Text())
			})
		}
	}
}

func handWrittenRedis(client *redis.Client) event {
	return func(ctx context.Context, key, owner string) {
		expect(must(client.SetNX(ctx, key, owner, claimTTL).Result()), true)
		check(client.Set(ctx, key, "done", retention).Err())
	}
}

func (b *bench) redis() {
	b.table("Redis", "Callers", "Time per event", "Time of SET NX and SET")
	c, stop := open("redis")
	defer stop()
	for _, callers := range []int{1, 64} {
		t := b.medians(eventsPerPass, through(c.Store).by(callers), handWrittenRedis(c.Redis).by(callers))
		b.row(fmt.Sprint(callers), t[0].String(), ratio(t[0], t[1]))
	}
}

// fill adds done records with scattered keys. In SQL a quarter have expired, so
// that every sweep has a full batch to remove.
func fill(kind string, c *servers.Connection, records int) {
	switch kind {
	case "postgres":
		must(c.DB.Exec(`INSERT INTO hookonce_records
			SELECT 'bench/lumeo/' || md5(i::text), NULL, now() + (i - $1 / 4) * interval '1 second' FROM generate_series(1, $1::int) i`, records))
		must(c.DB.Exec(`VACUUM ANALYZE hookonce_records`))
		must(c.DB.Exec(`CHECKPOINT`))
	case "sqlite":
		must(c.DB.Exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
			INSERT INTO hookonce_records SELECT 'bench/lumeo/' || lower(hex(randomblob(16))), NULL, (unixepoch() + i - $1 / 4) * 1000 FROM n`, records))
	default:
		const batch = 10_000
		for first := 0; first < records; first += batch {
			check(c.Redis.Eval(context.Background(), `for i = ARGV[1], ARGV[2] do
				redis.call('SET', 'hookonce:bench/lumeo/' .. redis.sha1hex(i), 'done', 'EX', i + 1) end return 0`, nil, first, first+batch-1).Err())
		}
	}
}

// fullMemoryStore has been given the number of events, and evicts beyond its size.
func fullMemoryStore(size, events, idBytes int) hookonce.Store {
	store := hookonce.NewMemoryStoreSize(size)
	for i := range events {
		through(store)(context.Background(), fmt.Sprintf("bench/lumeo/%0*d", idBytes, i), "owner")
	}
	return store
}

func (b *bench) growth() {
	const few, many = 100_000, 1_000_000
	b.table("Ten times the records, clean-up included", "Store", "Time per event at 100,000", "At 1,000,000", "Ratio")
	compare := func(kind string, small, large hookonce.Store) {
		t := b.medians(eventsPerPass, through(small).by(1), through(large).by(1))
		b.row(kind, t[0].String(), t[1].String(), ratio(t[1], t[0]))
	}
	compare("memory", fullMemoryStore(few, few, 20), fullMemoryStore(many, many, 20))
	for _, kind := range durableKinds {
		small, stopSmall := open(kind)
		large, stopLarge := open(kind)
		fill(kind, small, few)
		fill(kind, large, many)
		compare(kind, small.Store, large.Store)
		stopSmall()
		stopLarge()
	}
}

func (b *bench) memory() {
	const size = 1_000_000
	b.table("The memory store, at its default size", "Events so far", "Id", "Heap for each record")
	for _, c := range []struct{ events, idBytes int }{{size, 20}, {size, 512}, {3 * size, 20}, {20 * size, 20}} {
		before := liveHeap()
		store := fullMemoryStore(size, c.events, c.idBytes)
		b.row(fmt.Sprint(c.events/size, " million"), sizeName(c.idBytes), fmt.Sprint((liveHeap()-before)/size, " B"))
		runtime.KeepAlive(store)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
