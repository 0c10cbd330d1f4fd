package hookonce_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/store/storetest"
)

func TestMemoryStoreConforms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, storetest.Check(t.Context(), hookonce.NewMemoryStore()))
	})
}

func TestMemoryStoreForgetsTheOldestAndNoLiveClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := hookonce.NewMemoryStoreSize(3)
		state := func(key string) hookonce.ClaimState {
			state, err := store.Claim(t.Context(), key, "second", time.Second)
			require.NoError(t, err)
			return state
		}
		complete := func(keep time.Duration, keys ...string) {
			for _, key := range keys {
				require.NoError(t, store.Complete(t.Context(), key, keep))
			}
		}
		for i := range 5000 {
			got, err := store.Claim(t.Context(), strconv.Itoa(i), "first", time.Hour)
			require.NoError(t, err)
			require.Equal(t, hookonce.Acquired, got)
		}
		complete(time.Second, "a")
		time.Sleep(time.Second)
		complete(hookonce.Forever, "b", "a", "c", "d") // a expired, and is now newer than b
		assert.Equal(t, hookonce.Acquired, state("b"))
		for _, key := range []string{"a", "c", "d"} {
			assert.Equal(t, hookonce.Done, state(key), key)
		}
		for i := range 5000 {
			require.Equal(t, hookonce.Held, state(strconv.Itoa(i)))
		}
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // sync.Pool lets go in two steps
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryStoreStaysSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const records = 50_000
		empty, store, long := liveHeap(), hookonce.NewMemoryStoreSize(records), strings.Repeat("x", 500)
		for i := range 8 * records {
			key := long + strconv.Itoa(i)
			_, claimErr := store.Claim(t.Context(), "abandoned"+key, key, time.Second)
			if err := store.Complete(t.Context(), key, hookonce.Forever); err != nil || claimErr != nil {
				t.Fatal(claimErr, err)
			}
			if i%1000 == 0 {
				time.Sleep(time.Second)
			}
			if (i+1)%records == 0 {
				assert.LessOrEqual(t, (liveHeap()-empty)/records, int64(150))
			}
		}
		runtime.KeepAlive(store)
	})
}

func TestMemoryStoreIsFlatOnceFull(t *testing.T) {
	const records = 6_000
	empty, store := liveHeap(), hookonce.NewMemoryStoreSize(records)
	heapAfter := func(laps int) int64 {
		for i := range laps * records {
			if err := store.Complete(t.Context(), strconv.Itoa(laps)+"/"+strconv.Itoa(i), hookonce.Forever); err != nil {
				t.Fatal(err)
			}
		}
		return liveHeap() - empty
	}
	assert.InEpsilon(t, heapAfter(3), heapAfter(100), 0.1)
	runtime.KeepAlive(store)
}

func TestTenThousandReceiversAreCheap(t *testing.T) {
	empty, store := liveHeap(), hookonce.NewMemoryStore()
	receivers := make([]*hookonce.Receiver, 10_000)
	for i := range receivers {
		var err error
		receivers[i], err = hookonce.NewReceiver(hookonce.Config{
			Name: strconv.Itoa(i), Scheme: hookonce.Luma{}, Secrets: []string{secret}, Store: store,
		})
		require.NoError(t, err)
	}
	assert.Less(t, liveHeap()-empty, int64(10<<20))
	runtime.KeepAlive(receivers)
}

func TestMemoryStoreGivesBackExpiredClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		empty, store := liveHeap(), hookonce.NewMemoryStore()
		for i := range 100_001 {
			if i == 100_000 {
				time.Sleep(time.Hour)
			}
			_, err := store.Claim(t.Context(), strconv.Itoa(i), "owner", 20*time.Minute)
			require.NoError(t, err)
		}
		assert.Less(t, liveHeap()-empty, int64(100<<10))
		runtime.KeepAlive(store)
	})
}
