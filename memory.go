package hookonce

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"
)

const (
	defaultMemoryRecords = 1_000_000
	minClaimsToSweep     = 1024
)

// NewMemoryStore returns a [Store] for one process, which remembers the last
// million handled events in under 150 bytes each. It owns no goroutine, never
// drops a live claim and never refuses a new event.
//
// A restart forgets everything, a full store forgets its oldest event first, and
// replicas do not see each other. A retry or replay of a forgotten event runs
// again, and a captured Lumeo request stays valid for as long as its secret.
// Where money moves, use package sqlstore or redisstore.
func NewMemoryStore() Store { return NewMemoryStoreSize(defaultMemoryRecords) }

// NewMemoryStoreSize is [NewMemoryStore] with room for the given number of
// handled events. It panics unless that is between 1 and 2³¹-1.
func NewMemoryStoreSize(records int) Store {
	if records < 1 || records > math.MaxInt32 {
		panic("hookonce: a memory store holds between 1 and 2147483647 records")
	}
	return &memoryStore{
		seeds:   [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		born:    time.Now(),
		limit:   records,
		claims:  map[digest]memoryClaim{},
		sweepAt: minClaimsToSweep,
		laps:    [2]map[digest]int32{{}, {}},
	}
}

// A digest stands for a key or an owner. With 128 bits under random seeds, a
// record has a fixed size and no pointer for the garbage collector to follow.
type digest [16]byte

type memoryClaim struct {
	owner   digest
	expires time.Duration // since born, as are all times here
}

type memoryRecord struct {
	key     digest
	expires time.Duration
}

type memoryStore struct {
	seeds [2]maphash.Seed
	born  time.Time
	limit int

	mu      sync.Mutex
	claims  map[digest]memoryClaim
	sweepAt int            // the number of claims at which expired ones are removed
	swept   time.Duration  // when claims was last made anew
	records []memoryRecord // a ring, once it has reached limit
	oldest  int
	// laps index the records of this lap of the ring and of the one before. A single
	// map would need deletes, whose tombstones double its size over time.
	laps [2]map[digest]int32
}

func (m *memoryStore) digest(text string) (d digest) {
	binary.LittleEndian.PutUint64(d[:8], maphash.String(m.seeds[0], text))
	binary.LittleEndian.PutUint64(d[8:], maphash.String(m.seeds[1], text))
	return d
}

// after is now+d, stopping at Forever.
func after(now, d time.Duration) time.Duration { return now + min(d, Forever-now) }

func (m *memoryStore) liveRecord(key digest, now time.Duration) *memoryRecord {
	for _, lap := range m.laps {
		if i, ok := lap[key]; ok && m.records[i].key == key && now < m.records[i].expires {
			return &m.records[i]
		}
	}
	return nil
}

func (m *memoryStore) Claim(_ context.Context, key, owner string, ttl time.Duration) (ClaimState, error) {
	k, o, now := m.digest(key), m.digest(owner), time.Since(m.born)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweepWhenDue(now)
	if m.liveRecord(k, now) != nil {
		return Done, nil
	}
	if c, ok := m.claims[k]; ok && c.owner != o && now < c.expires {
		return Held, nil
	}
	m.claims[k] = memoryClaim{owner: o, expires: after(now, ttl)}
	return Acquired, nil
}

// sweepWhenDue drops expired claims. Waiting until their count has doubled, or a
// minute has passed, keeps the cost of a claim constant.
func (m *memoryStore) sweepWhenDue(now time.Duration) {
	if len(m.claims) < m.sweepAt && now-m.swept < time.Minute {
		return
	}
	maps.DeleteFunc(m.claims, func(_ digest, c memoryClaim) bool { return now >= c.expires })
	if now-m.swept >= time.Minute {
		m.claims, m.swept = maps.Collect(maps.All(m.claims)), now // a map never shrinks, so only a new one frees memory
	}
	m.sweepAt = max(2*len(m.claims), minClaimsToSweep)
}

func (m *memoryStore) Complete(_ context.Context, key string, keep time.Duration) error {
	k, now := m.digest(key), time.Since(m.born)
	record := memoryRecord{key: k, expires: after(now, keep)}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.claims, k)
	if live := m.liveRecord(k, now); live != nil {
		live.expires = max(live.expires, record.expires)
		return nil
	}
	if len(m.records) < m.limit {
		m.laps[0][k] = int32(len(m.records))
		m.records = append(m.records, record)
		return nil
	}
	if m.oldest == 0 {
		m.laps[0], m.laps[1] = m.laps[1], m.laps[0]
		clear(m.laps[0])
	}
	m.laps[0][k], m.records[m.oldest] = int32(m.oldest), record
	m.oldest = (m.oldest + 1) % m.limit
	return nil
}

func (m *memoryStore) Release(_ context.Context, key, owner string) error {
	k, o := m.digest(key), m.digest(owner)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.claims[k].owner == o {
		delete(m.claims, k)
	}
	return nil
}
